#include "base/buffer.h"

#include <sys/mman.h>

#include "base/arithmetic.h"
#include "base/check.h"

namespace tileweave::internal {

Buffer::Buffer(size_t bytes) : size_(bytes) {
  if (bytes == 0) return;
  constexpr size_t kHugePage = 2 * kMiB;
  const bool huge = bytes >= kHugePage;
  void* memory = nullptr;
  if (posix_memalign(&memory, huge ? kHugePage : kCacheLine, bytes) != 0) {
    Throw(ErrorKind::kOutOfMemory, "cannot allocate {} bytes", bytes);
  }
  data_.reset(static_cast<std::byte*>(memory));
  if (huge) madvise(memory, RoundDown(bytes, kHugePage), MADV_HUGEPAGE);  // Only a hint.
}

}  // namespace tileweave::internal
