#include "runtime/transport/shm/segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/arithmetic.h"
#include "base/check.h"
#include "runtime/machine/available_memory.h"

namespace tileweave::internal {
namespace {

[[noreturn]] void ThrowShortage(std::string_view action, size_t bytes) {
  const std::string reason = std::generic_category().message(errno);
  Throw(ErrorKind::kOutOfMemory, "cannot {} a heap: {} bytes needed, {} bytes available ({})",
        action, bytes, AvailableMemory(), reason);
}

}  // namespace

Segment::Segment(size_t heap_bytes)
    : fd_(memfd_create("tileweave-heap", MFD_CLOEXEC | MFD_ALLOW_SEALING)) {
  if (!fd_) ThrowErrno("cannot create shared memory");
  const size_t bytes = kHeaderBytes + heap_bytes;
  // Past this limit, ftruncate would raise SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
    Throw(ErrorKind::kOutOfMemory,
          "cannot create a heap: {} bytes needed, {} bytes available under `ulimit -f`", bytes,
          limit.rlim_cur);
  }
  if (fchmod(fd_.get(), S_IRUSR | S_IWUSR) != 0 ||
      ftruncate(fd_.get(), static_cast<off_t>(bytes)) != 0 ||
      fcntl(fd_.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    ThrowErrno("cannot set up shared memory");
  }
  Map(fd_, heap_bytes);
}

Segment::Segment(const UniqueFd& fd, size_t heap_bytes) { Map(fd, heap_bytes); }

Segment::~Segment() { munmap(memory_.data(), memory_.size()); }

void Segment::Map(const UniqueFd& fd, size_t heap_bytes) {
  const size_t bytes = kHeaderBytes + heap_bytes;
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd.get(), 0);
  if (memory == MAP_FAILED) ThrowShortage("map", bytes);
  memory_ = {static_cast<std::byte*>(memory), bytes};
  // Only hints. A core dump would otherwise hold the heaps of all ranks.
  madvise(memory, bytes, MADV_HUGEPAGE);
  madvise(memory, bytes, MADV_DONTDUMP);
}

void Segment::Commit() {
  // In steps, because a signal undoes the whole of the call that it interrupts.
  constexpr size_t kStep = 4 * kMiB;
  for (size_t done = 0; done < memory_.size();) {
    const size_t step = std::min(kStep, memory_.size() - done);
    if (fallocate(fd_.get(), 0, static_cast<off_t>(done), static_cast<off_t>(step)) == 0) {
      done += step;
    } else if (errno != EINTR) {
      ThrowShortage("allocate", memory_.size());
    }
  }
}

}  // namespace tileweave::internal
