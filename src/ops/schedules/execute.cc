#include "ops/schedules/execute.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <memory>

#include "base/bytes.h"
#include "ops/rounds/stream.h"

namespace tileweave::internal::schedules {
namespace {

// A step's messages to or from the members of this host. Each pair's go one after another.
template <typename End, typename Void>
class OnHost {
 public:
  explicit OnHost(TeamState& team) : team_(team) {}

  bool done() const { return queues_.empty(); }

  void Add(int member, Void* data, size_t bytes) {
    Queue& queue = queues_[member];
    queue.waiting.push_back({member, data, bytes, DType::kUint8});
    if (!queue.end) queue.end = Begin(queue.waiting.front());
  }

  bool CanStep() const {
    return std::ranges::any_of(queues_,
                               [](const auto& each) { return each.second.end->CanStep(); });
  }

  void Step() {
    for (auto entry = queues_.begin(); entry != queues_.end();) {
      auto& [waiting, end] = entry->second;
      if (end->CanStep()) end->Step();
      if (end->done()) {
        waiting.pop_front();
        end.reset();
        if (!waiting.empty()) end = Begin(waiting.front());
      }
      entry = waiting.empty() ? queues_.erase(entry) : std::next(entry);
    }
  }

  void List(std::vector<int>& ranks) const {
    for (const auto& [member, queue] : queues_) ranks.push_back(team_.WorldRank(member));
  }

 private:
  struct Queue {
    std::deque<Channels::Transfer<Void>> waiting;
    std::unique_ptr<End> end;
  };

  std::unique_ptr<End> Begin(const Channels::Transfer<Void>& transfer) {
    return std::make_unique<End>(team_.step_channels(), transfer);
  }

  TeamState& team_;
  std::map<int, Queue> queues_;
};

class Execution {
 public:
  Execution(Call& call, const Schedule& schedule, const void* in, void* out, ReduceOp op)
      : call_(call),
        team_(call.team()),
        areas_{static_cast<std::byte*>(const_cast<void*>(in)), static_cast<std::byte*>(out),
               team_.scratch().Reserve<std::byte>(schedule.scratch_bytes)},
        op_(op) {}

  void Run(const Step& step, bool stays_on_host) {
    Start(step);
    for (const Copy& copy : step.copies)
      CopyToResult(At(copy.to), At(copy.from), copy.bytes, copy.bytes);
    Await(step, stays_on_host);
    for (const Fold& fold : step.folds) {
      addends_.clear();
      for (const Elements& input : fold.inputs) addends_.push_back({At(input.spot), input.dtype});
      ReduceMixed(addends_, fold.order, At(fold.result.spot), fold.result.dtype, fold.count, op_,
                  fold.is_complete ? call_.size() : 1);
    }
  }

 private:
  std::byte* At(Spot spot) const { return areas_[static_cast<size_t>(spot.area)] + spot.offset; }
  bool IsRemote(int member) const {
    return call_.hosts().Of(member) != call_.hosts().Of(call_.rank());
  }

  void Start(const Step& step) {
    const Carrier::Series series = {call_.number(), call_.label()};
    // A peer hears of these before it is asked for data, so that both directions flow at once.
    for (const auto& [member, spot, bytes] : step.sends) {
      IsRemote(member) ? carrier_.Send(member, series, {At(spot), bytes})
                       : senders_.Add(member, At(spot), bytes);
    }
    for (const auto& [member, spot, bytes] : step.receives) {
      IsRemote(member) ? carrier_.Receive(member, series, {At(spot), bytes})
                       : receivers_.Add(member, At(spot), bytes);
    }
    senders_.Step();
  }

  // The members of a host finish their first step whatever others say, so none of its messages is
  // ever left over.
  void Await(const Step& step, bool stays_on_host) {
    size_t sent = 0;
    size_t received = 0;
    const auto has_sent = [&] {
      while (sent < step.sends.size() && carrier_.HasSent(step.sends[sent].member)) ++sent;
      return sent == step.sends.size();
    };
    const auto is_done = [&] {
      while (received < step.receives.size() &&
             carrier_.HasReceived(step.receives[received].member))
        ++received;
      return received == step.receives.size() && has_sent() && senders_.done() && receivers_.done();
    };
    const auto is_doubted = [&] {
      return !stays_on_host && !call_.has_agreed() &&
             (call_.IsChallenged() || std::ranges::any_of(step.receives, [&](const Message& each) {
                return carrier_.IsDoubted(each.member);
              }));
    };
    const auto pending = [&] { return Lacking(step); };
    for (bool done = false; !done; senders_.Step(), receivers_.Step()) {
      team_.job().Wait(
          [&] { return is_done() || senders_.CanStep() || receivers_.CanStep() || is_doubted(); },
          pending);
      done = is_done();
      if (!is_doubted()) continue;
      team_.job().Wait(has_sent, pending);
      call_.Settle();
    }
  }

  Pending Lacking(const Step& step) const {
    Pending pending = {call_.Activity(), {}, false, ""};
    for (const Message& each : step.sends) {
      if (!carrier_.HasSent(each.member)) pending.ranks.push_back(team_.WorldRank(each.member));
    }
    for (const Message& each : step.receives) {
      if (!carrier_.HasReceived(each.member)) pending.ranks.push_back(team_.WorldRank(each.member));
    }
    senders_.List(pending.ranks);
    receivers_.List(pending.ranks);
    std::ranges::sort(pending.ranks);
    pending.ranks.erase(std::ranges::unique(pending.ranks).begin(), pending.ranks.end());
    return pending;
  }

  Call& call_;
  TeamState& team_;
  Carrier& carrier_ = team_.step_carrier();
  std::array<std::byte*, 3> areas_;
  ReduceOp op_;
  OnHost<Channels::Sender, const void> senders_{team_};
  OnHost<Channels::Receiver, void> receivers_{team_};
  std::vector<Addend> addends_;
};

}  // namespace

Party PartyOf(const Call& call) {
  return {call.hosts(), call.rank(), call.team().job().tuning().link, call.has_agreed()};
}

void Execute(Call& call, const Schedule& schedule, const void* in, void* out, ReduceOp op) {
  Execution execution(call, schedule, in, out, op);
  call.CompareOnHost();
  for (const Step& step : schedule.steps) execution.Run(step, &step == schedule.steps.data());
  call.NoteAgreement();
}

}  // namespace tileweave::internal::schedules
