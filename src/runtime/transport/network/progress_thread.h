#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <optional>
#include <thread>

#include "base/function_ref.h"
#include "base/unique_fd.h"

namespace tileweave::internal {

// Moves data while the rank computes or sleeps. It stays out of the way of a thread that is
// polling, since both would wake for every message, perhaps on one core. For the same
// reason it lets a stream of packets pile up for a moment while the rank computes.
class ProgressThread {
 public:
  // Does what is due, and returns descriptors to wait on, or nothing to be called again.
  using Events = std::optional<std::array<int, 2>>;
  using Drive = std::function<Events()>;

  explicit ProgressThread(Drive drive);
  ProgressThread(const ProgressThread&) = delete;
  ProgressThread& operator=(const ProgressThread&) = delete;
  ~ProgressThread();

  // Another thread has just polled.
  void NotePoll() { polled_.store(true, std::memory_order_relaxed); }

  // Another thread is about to sleep until something arrives, or has woken.
  void BeginSleep();
  void EndSleep() { --sleepers_; }

  // Has the calling thread wait for the network in this one's place, for less than a nap. That
  // saves waking two threads for one message. False if the time ran out, or another does so.
  bool StandIn(FunctionRef<bool()> ready);
  // Ends that wait. To be called after whatever may make it `ready`.
  void WakeStandIn() const;

 private:
  void Loop();
  void Wake() const;

  Drive drive_;
  UniqueFd wake_;
  UniqueFd wake_stand_in_;
  std::atomic<bool> has_stand_in_ = false;
  std::atomic<bool> stand_in_waits_ = false;
  std::atomic<bool> polled_ = false;
  std::atomic<bool> napping_ = false;
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> stopped_ = false;
  std::thread thread_;
};

}  // namespace tileweave::internal
