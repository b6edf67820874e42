#include "launch/phases.h"

#include <atomic>
#include <mutex>
#include <utility>

namespace tileweave::internal {
namespace {

std::atomic<bool> times_phases = false;
std::mutex phase_mutex;
PhaseSeconds phase_seconds;

}  // namespace

PhaseSeconds TimePhases(bool on) {
  const std::scoped_lock lock(phase_mutex);
  times_phases = on;
  return std::exchange(phase_seconds, {});
}

PhaseClock::PhaseClock() : name_(times_phases.load(std::memory_order_relaxed) ? "" : nullptr) {
  if (name_ != nullptr) since_ = std::chrono::steady_clock::now();
}

PhaseClock::~PhaseClock() { Enter(nullptr); }

void PhaseClock::Enter(const char* name) {
  if (name_ == nullptr) return;
  const auto now = std::chrono::steady_clock::now();
  const std::scoped_lock lock(phase_mutex);
  phase_seconds[std::exchange(name_, name)] +=
      std::chrono::duration<double>(now - std::exchange(since_, now)).count();
}

}  // namespace tileweave::internal
