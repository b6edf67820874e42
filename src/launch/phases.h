// Adds up how long the blocks of all kernels spend in each of their phases.
#pragma once

#include <chrono>
#include <map>
#include <string>

namespace tileweave::internal {

// By name. The time of a block before its first phase has the empty one.
using PhaseSeconds = std::map<std::string, double, std::less<>>;

// Turns timing on or off, and returns what was timed since the last call.
PhaseSeconds TimePhases(bool on);

// Of one block. It does nothing while timing is off.
class PhaseClock {
 public:
  PhaseClock();
  PhaseClock(const PhaseClock&) = delete;
  PhaseClock& operator=(const PhaseClock&) = delete;
  ~PhaseClock();

  // The name must outlive the clock.
  void Enter(const char* name);

 private:
  const char* name_;  // Null if timing is off.
  std::chrono::steady_clock::time_point since_;
};

}  // namespace tileweave::internal
