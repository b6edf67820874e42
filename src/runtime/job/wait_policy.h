#pragma once

#include <algorithm>
#include <chrono>
#include <functional>

#include "base/check.h"

namespace tileweave::internal {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// How often a sleeping wait looks for dead peers, interrupts and its deadline.
inline constexpr std::chrono::milliseconds kCheckInterval{20};

struct WaitPolicy {
  Seconds timeout{300};
  std::function<bool()> interrupted = nullptr;
  // More threads than CPUs: the awaited rank may need this very CPU.
  bool crowded = false;
};

class Deadline {
 public:
  explicit Deadline(Seconds timeout) : start_(Clock::now()), timeout_(timeout) {}

  bool Expired() const { return Clock::now() - start_ >= timeout_; }

 private:
  Clock::time_point start_;
  Seconds timeout_;
};

inline void CheckInterrupt(const WaitPolicy& policy, std::string_view activity) {
  if (policy.interrupted && policy.interrupted()) {
    Throw(ErrorKind::kInterrupted, "{}: interrupted", activity);
  }
}

}  // namespace tileweave::internal
