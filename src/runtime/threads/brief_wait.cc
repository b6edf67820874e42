#include "runtime/threads/brief_wait.h"

#include <sched.h>

#include "runtime/job/wait_policy.h"

namespace tileweave::internal {
namespace {

// Just under Linux's shortest time slice.
constexpr std::chrono::microseconds kLongAbsence{700};

// Yielding stops for this many times the absence, which bounds its cost to 5%.
constexpr int kPenalty = 20;
constexpr std::chrono::milliseconds kLongestPenalty{200};

}  // namespace

bool WaitBriefly(FunctionRef<bool()> ready, std::chrono::microseconds limit) {
  thread_local Clock::time_point yield_again;
  const Clock::time_point start = Clock::now();
  if (start < yield_again) return false;
  for (Clock::time_point now = start; now - start < limit;) {
    if (ready()) return true;
    sched_yield();
    const Clock::duration absence = Clock::now() - now;
    now += absence;
    if (absence < kLongAbsence) continue;
    yield_again = now + std::min<Clock::duration>(kPenalty * absence, kLongestPenalty);
  }
  return false;
}

}  // namespace tileweave::internal
