#include "ops/cache_aware_copies.h"

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "compute/isa.h"
#include "runtime/job/wait_policy.h"

namespace tileweave::internal {
namespace {

// Below this, the trip through DRAM is never made up for.
constexpr size_t kMinStreamedBytes = 2 * kKiB;

// Between what ordinary stores reach with a shared cache (over 10 GB/s) and without (about 2).
constexpr double kSlowBytesPerSecond = 5e9;

// Looking again costs one slow copy, so this many streamed ones keep the cost near 3%.
constexpr int kStreamedCopies = 128;

constexpr size_t kUncachedResultBytes = 8 * kMiB;

struct History {
  bool was_slow = false;  // One slow copy alone may have met an interrupt or a page fault.
  int streamed_left = 0;
};

}  // namespace

void CopyToOutbox(void* to, const void* from, size_t bytes) {
  if (bytes < kMinStreamedBytes) return CopyBytes(to, from, bytes);
  thread_local History history;
  if (history.streamed_left > 0) {
    --history.streamed_left;
    return ActiveIsa().vector->stream_copy(to, from, bytes);
  }
  const Clock::time_point start = Clock::now();
  CopyBytes(to, from, bytes);
  const bool slow =
      Seconds(Clock::now() - start).count() * kSlowBytesPerSecond > static_cast<double>(bytes);
  if (slow && history.was_slow) history.streamed_left = kStreamedCopies;
  history.was_slow = slow;
}

void CopyToResult(std::byte* to, const std::byte* from, size_t bytes, size_t result_bytes) {
  if (to == from || bytes == 0) return;
  if (result_bytes >= kUncachedResultBytes) {
    ActiveIsa().vector->stream_copy(to, from, bytes);
  } else {
    CopyBytes(to, from, bytes);
  }
}

}  // namespace tileweave::internal
