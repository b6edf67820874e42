#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "base/function_ref.h"
#include "bridge/helper_thread.h"
#include "bridge/request.h"

namespace tileweave::internal {

// Runs calls one at a time, in the order in which they were made. A thread that has to wait for
// queued calls runs them itself, so only calls that nobody waits for change threads.
//
// A completion callback runs as part of its call, and may block on a call that it makes. So such a
// call, with all that are ahead of it, has run before Submit returns.
class CallQueue : public std::enable_shared_from_this<CallQueue> {
 public:
  // `check` is called about every 20 ms by a thread that waits for another, and may throw.
  explicit CallQueue(std::function<void()> check);

  void Run(FunctionRef<void()> call);

  // `call` must not throw.
  std::shared_ptr<bridge::Request> Submit(std::function<void()> call);

  void Stop() { helper_.Stop(); }

 private:
  class Ticket;
  class Turn;
  using Lock = std::unique_lock<std::mutex>;

  bool IsRunner() const { return runner_ == std::this_thread::get_id(); }
  bool HasEnded(uint64_t number) const { return number <= (IsRunner() ? started_ : ended_); }
  bool TryRunNext(Lock& lock);
  void Pause(Lock& lock);

  std::function<void()> check_;
  std::mutex mutex_;
  std::condition_variable turn_over_;
  std::deque<std::function<void()>> queued_;
  std::thread::id runner_;
  // Counts of queued calls.
  uint64_t started_ = 0;
  uint64_t ended_ = 0;
  HelperThread helper_;
};

}  // namespace tileweave::internal
