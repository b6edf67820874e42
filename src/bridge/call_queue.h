#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <limits>
#include <memory>
#include <mutex>
#include <string_view>
#include <thread>

#include "base/function_ref.h"
#include "bridge/callback_order.h"
#include "bridge/helper_thread.h"
#include "bridge/request.h"

namespace tileweave::internal {

// Runs calls one at a time, in the order of their moments. A thread that has to wait for queued
// calls runs them itself, so only calls that nobody waits for change threads.
//
// A call's callbacks run in its turn, and may block on a call that they make. So such a call, with
// all that are ahead of it, has run before Submit returns.
class CallQueue : public std::enable_shared_from_this<CallQueue> {
 public:
  // `check` is called about every 20 ms by a thread that waits for another, and may throw. `clash`
  // is told before a call whose place is left to chance, and so may differ on another rank.
  CallQueue(std::function<void()> check, std::function<void(std::string_view)> clash);

  void Run(FunctionRef<void()> call);

  // `done` follows `call`, and runs its callbacks. Neither may throw.
  std::shared_ptr<bridge::Request> Submit(std::function<void()> call,
                                          std::function<void()> done = nullptr);

  // Waits for the calls that have been made, as Request::Wait does.
  void Drain(bridge::Timeout limit);

  void Stop() { helper_.Stop(); }

 private:
  struct Entry;
  class Ticket;
  class Turn;
  using EntryPtr = std::shared_ptr<Entry>;
  using Lock = std::unique_lock<std::mutex>;

  static constexpr Moment kNever = std::numeric_limits<Moment>::max();

  bool IsRunner() const { return runner_ == std::this_thread::get_id(); }
  bool IsTaken() const { return runner_ != std::thread::id() && !IsRunner(); }
  void CheckPlace(Moment moment, Lock& lock);
  void Insert(EntryPtr entry);
  static bool IsDue(const Entry& entry, const Entry* awaited);
  // Runs the first entry that is due, unless its turn is after `last`.
  bool TryRunNext(Lock& lock, Moment last = kNever, const Entry* awaited = nullptr);
  void Pause(Lock& lock);

  std::function<void()> check_;
  std::function<void(std::string_view)> clash_;
  std::mutex mutex_;
  std::condition_variable turn_over_;
  std::deque<EntryPtr> queued_;
  std::thread::id runner_;
  std::thread::id visitor_;  // Is inside Run, and not from a callback.
  Moment begun_ = 0;         // Of the latest call that has.
  HelperThread helper_;
};

}  // namespace tileweave::internal
