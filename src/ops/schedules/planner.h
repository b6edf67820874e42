#pragma once

#include <bit>
#include <optional>
#include <span>
#include <vector>

#include "base/arithmetic.h"
#include "base/function_ref.h"
#include "ops/schedules/schedule.h"
#include "runtime/team/hosts.h"
#include "runtime/transport/link.h"

namespace tileweave::internal::schedules {

// All that an algorithm knows.
struct Party {
  const Hosts& hosts;
  int rank;
  Link link = {};
  // The call has found its members to agree already.
  bool has_agreed = false;
};

// A step of recursive doubling between the hosts' first members. If the hosts are no power of two,
// the first few form pairs, whose second hands in its part before, and gets the result after.
// These are the pairs, and the order, of ReduceOrder::kTree.
struct Hop {
  int member;
  bool sends;
  bool receives;
  // The hosts that each side has heard from.
  Range own;
  Range other;
  // It hands on what is complete.
  bool closes = false;
  // Between the groups that are left after pairing: the partner's number is this one's ^ distance.
  int distance = 0;
};

// What algorithms write a schedule with.
class Planner {
 public:
  explicit Planner(const Party& party);

  const Hosts& hosts() const { return party_.hosts; }
  const Link& link() const { return party_.link; }
  int rank() const { return party_.rank; }
  int host() const { return hosts().Of(rank()); }
  int Leader(int host) const { return hosts().Members(host)[0]; }
  bool leads() const { return Leader(host()) == rank(); }
  // The other members of this host.
  std::span<const int> followers() const { return hosts().Members(host()).subspan(1); }

  int GroupOf(int host) const;
  // None for a member that does not lead.
  std::vector<Hop> Hops() const;

  // The times of so many steps of one message; of all hops; and of a step to so many members.
  double StepSeconds(int steps) const { return steps * (link().latency + link().message_seconds); }
  double HopSeconds() const { return StepSeconds(levels() + (pairs() > 0 ? 2 : 0)); }
  double FanSeconds(int members) const { return link().latency + members * link().message_seconds; }
  int groups() const { return std::bit_floor(static_cast<unsigned>(hosts().count())); }
  int levels() const { return std::countr_zero(static_cast<unsigned>(groups())); }
  int pairs() const { return hosts().count() - groups(); }

  // Brings agreement about by empty messages, if it is still missing.
  void Agree();
  // The same, if a message of so many bytes would wait for its receive. Otherwise the algorithm
  // must do it.
  void AgreeBefore(size_t longest_message);
  bool has_agreed() const { return party_.has_agreed; }

  // These references last until the next step is added.
  Step& AddStep() { return schedule_.steps.emplace_back(); }
  Step& AddStepOnHost() { return schedule_.steps.size() == 1 ? schedule_.steps[0] : AddStep(); }

  // Gives each member's part to all others, in two steps: straight to its agent on each host, and
  // from there to the rest. part(peer, member) is a message that holds that member's.
  void HandOut(FunctionRef<Message(int peer, int member)> part);

  Spot Scratch(size_t bytes);
  // What has been handed out so far is no longer used by later steps.
  void FreeScratch() { used_ = 0; }

  Schedule Finish() { return std::move(schedule_); }

 private:
  Party party_;
  Schedule schedule_;
  size_t used_ = 0;
};

}  // namespace tileweave::internal::schedules
