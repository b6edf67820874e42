#pragma once

#include <array>
#include <deque>

#include "ops/schedules/on_host.h"
#include "ops/schedules/planner.h"
#include "runtime/team/call.h"
#include "tileweave/reduce_op.h"

namespace tileweave::internal::schedules {

// For a call whose team spans hosts.
Party PartyOf(const Call& call);

// Runs this rank's schedule. No round may be open. The executor's threads, if any, share the folds.
void Execute(Call& call, const Schedule& schedule, const void* in, void* out,
             ReduceOp op = ReduceOp::kSum, Executor* executor = nullptr);

// Runs steps of schedules, several at once if need be, while the rank does other things. Two
// members must start the messages between them in the same order. Only one execution at a time may
// have steps under way.
class Execution {
 public:
  // The start of each Area.
  using Memory = std::array<std::byte*, 3>;

  // A step that has started.
  struct Flight {
    const Step* step;
    Memory memory;
    size_t first_receipt;
  };

  Execution(Call& call, ReduceOp op, Executor* executor)
      : call_(call), op_(op), executor_(executor) {}
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;
  // Fails the job if an exception has left messages under way, since their memory goes next.
  ~Execution();

  // Posts its messages, and makes its copies. The step must outlive the flight.
  Flight Start(const Step& step, const Memory& memory);

  // Moves on what travels within the host, which no other thread does.
  void Advance();

  // Waits for its messages, and then folds. Unless it `stays_on_host`, it looks out for members
  // that disagree.
  void Finish(const Flight& flight, bool stays_on_host = false);

  // Only once the members agree.
  void AwaitReceives(const Flight& flight);

 private:
  bool AreDone(size_t first, size_t count) const;
  bool IsDoubted(const Flight& flight) const;
  Pending Lacking(const Flight& flight) const;
  void Await(const Flight& flight, bool stays_on_host);

  Call& call_;
  ReduceOp op_;
  Executor* executor_;
  std::deque<Receipt> receipts_;  // Of each flight's sends, and then of its receives.
  bool is_settling_ = false;
  OnHost<Channels::Sender, const void> senders_{call_.team()};
  OnHost<Channels::Receiver, void> receivers_{call_.team()};
};

}  // namespace tileweave::internal::schedules
