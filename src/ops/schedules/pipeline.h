#pragma once

#include <deque>

#include "ops/schedules/execute.h"

namespace tileweave::internal::schedules {

// Runs the schedules of a computation's blocks while it goes on. All members make the same calls in
// the same order, and each message is in the step of the same number at both its ends.
class Pipeline {
 public:
  // Returns once the members agree. The executor's threads, if any, share the folds.
  explicit Pipeline(Call& call, Executor* executor = nullptr);

  Party party() const { return PartyOf(call_); }
  size_t size() const { return lanes_.size(); }

  // Runs the schedule's first step, which stays within the host, and starts its second.
  void Add(Schedule schedule, const Execution::Memory& memory);

  // Moves each schedule on by a step, but for the latest `spared` and those in their last.
  void Advance(size_t spared = 0);

  void FinishOldest();

  // Waits only for the output of one that has no folds, counted from the oldest. Word that a send
  // is done may be queued behind all that its receiver has to send.
  void AwaitOutput(size_t index);

  // Does what needs no waiting. Members may differ in these calls.
  void Poll() { execution_.Advance(); }

 private:
  struct Lane {
    Schedule schedule;
    Execution::Flight flight = {};
  };

  bool TryAdvance(Lane& lane);

  Call& call_;
  std::deque<Lane> lanes_;
  Execution execution_;
};

}  // namespace tileweave::internal::schedules
