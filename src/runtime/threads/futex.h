#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <climits>
#include <cstdint>

#include "base/function_ref.h"

namespace tileweave::internal {

// Tells the CPU that this is a spin loop.
inline void SpinPause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Lets threads of any process sleep until a condition holds. All zeros is its initial state.
// Ringing costs one load while nobody sleeps. The condition must be written and read with
// sequentially consistent operations.
class Doorbell {
 public:
  // Call after making the condition true.
  void Ring() {
    if (sleepers_.load() == 0) return;
    ++rings_;
    syscall(SYS_futex, &rings_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
  }

  // Sleeps unless `ready`. May return early.
  void Sleep(FunctionRef<bool()> ready, std::chrono::nanoseconds limit) {
    const uint32_t seen = rings_.load();
    ++sleepers_;
    if (!ready()) {
      const timespec timeout = {limit.count() / 1'000'000'000, limit.count() % 1'000'000'000};
      syscall(SYS_futex, &rings_, FUTEX_WAIT, seen, &timeout, nullptr, 0);
    }
    --sleepers_;
  }

 private:
  std::atomic<uint32_t> rings_ = 0;
  std::atomic<uint32_t> sleepers_ = 0;
};

}  // namespace tileweave::internal
