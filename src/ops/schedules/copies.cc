#include "ops/schedules/copies.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tileweave::internal::schedules {
namespace {

constexpr Spot kIn = {Area::kIn};
constexpr Spot kOut = {Area::kOut};

class AllGatherPlanner : Planner {
 public:
  AllGatherPlanner(const Party& party, size_t bytes) : Planner(party), bytes_(bytes) {}

  Schedule Run(std::optional<CopyAlgorithm> wanted) {
    const size_t total = bytes_ * hosts().members();
    const double wire = link().SecondsFor(static_cast<double>(total));
    const bool rings = wanted ? *wanted == CopyAlgorithm::kRing
                              : pairs() > 0 && 3 * StepSeconds(hosts().count() - 1) < wire;
    rings ? Agree() : AgreeBefore(pairs() > 0 || hosts().nested() ? total : total / 2);
    const auto only = [](int one) { return [one](int member) { return member == one; }; };
    const auto but = [](int one) { return [one](int member) { return member != one; }; };
    Step& up = AddStepOnHost();
    if (!leads()) Add(up.sends, Leader(host()), only(rank()));
    for (const int member : leads() ? followers() : std::span<const int>())
      Add(up.receives, member, only(member));
    if (!followers().empty()) CopyOwn(up);
    if (leads()) rings ? Ring() : Tree();
    Step& down = AddStep();
    if (!leads()) Add(down.receives, Leader(host()), but(rank()));
    for (const int member : leads() ? followers() : std::span<const int>())
      Add(down.sends, member, but(member));
    return Finish();
  }

 private:
  // A message for each run of the chosen members' parts.
  void Add(std::vector<Message>& messages, int peer, FunctionRef<bool(int)> is_chosen) const {
    for (int first = 0, end = 0; first < hosts().members(); first = end + 1) {
      for (end = first; end < hosts().members() && is_chosen(end);) ++end;
      const bool is_own = first == rank() && end == first + 1;
      if (end > first)
        messages.push_back({peer, is_own ? kIn : kOut + first * bytes_, (end - first) * bytes_});
    }
  }

  // The first step sends this rank's part from the input, and meanwhile copies it.
  void CopyOwn(Step& step) {
    if (!std::exchange(has_own_, true))
      step.copies.push_back({kIn, kOut + rank() * bytes_, bytes_});
  }

  void Tree() {
    for (const Hop& hop : Hops()) {
      const auto news = [&](Range from, Range to) {
        return [=, this](int member) {
          return from.Contains(hosts().Of(member)) && !to.Contains(hosts().Of(member));
        };
      };
      Step& step = AddStep();
      if (hop.sends) Add(step.sends, hop.member, news(hop.own, hop.other));
      if (hop.receives) Add(step.receives, hop.member, news(hop.other, hop.own));
      CopyOwn(step);
    }
  }

  void Ring() {
    const int count = hosts().count();
    const auto behind = [&](int steps) {
      return
          [=, this](int member) { return hosts().Of(member) == (host() + count - steps) % count; };
    };
    for (int turn = 0; turn < count - 1; ++turn) {
      Step& step = AddStep();
      Add(step.sends, Leader((host() + 1) % count), behind(turn));
      Add(step.receives, Leader((host() + count - 1) % count), behind(turn + 1));
      CopyOwn(step);
    }
  }

  size_t bytes_;
  bool has_own_ = false;
};

class BroadcastPlanner : Planner {
 public:
  BroadcastPlanner(const Party& party, size_t bytes, int root)
      : Planner(party), bytes_(bytes), root_(root), source_(hosts().Of(root)) {}

  Schedule Run(std::optional<CopyAlgorithm> wanted) {
    const double wire = link().SecondsFor(static_cast<double>(bytes_));
    const int relays = hosts().count() - 2;
    const double pieces = std::max(std::sqrt(relays * wire / StepSeconds(3)), 1.0);
    const double ring = (relays + pieces) * (StepSeconds(3) + wire / pieces);
    const double tree = (levels() + (pairs() > 0 ? 1 : 0)) * wire;
    const bool rings = wanted ? *wanted == CopyAlgorithm::kRing : relays > 0 && ring < tree;
    rings ? Agree() : AgreeBefore(bytes_);
    Step& up = AddStepOnHost();
    if (rank() == root_ && !leads()) up.sends.push_back(All(Leader(host()), true));
    if (rank() != root_ && rank() == Leader(source_)) up.receives.push_back(All(root_, true));
    if (leads()) rings ? Ring(static_cast<int>(std::min(pieces, 4096.0))) : Tree();
    Step& down = AddStep();
    if (!leads()) down.receives.push_back(All(Leader(host()), rank() != root_));
    for (const int member : leads() ? followers() : std::span<const int>())
      down.sends.push_back(All(member, member != root_));
    return Finish();
  }

 private:
  Message All(int member, bool has_data) const { return {member, kOut, has_data ? bytes_ : 0}; }

  void Tree() {
    for (const Hop& hop : Hops()) {
      const auto is_news = [&](Range from, Range to) {
        return from.Contains(source_) && !to.Contains(source_);
      };
      Step& step = AddStep();
      if (hop.sends) step.sends.push_back(All(hop.member, is_news(hop.own, hop.other)));
      if (hop.receives) step.receives.push_back(All(hop.member, is_news(hop.other, hop.own)));
    }
  }

  // Each host passes a piece on while it gets the next.
  void Ring(int pieces) {
    const int count = hosts().count();
    const auto piece = [&](int offset, int index) {
      const Range part = SplitEvenly(static_cast<int64_t>(bytes_), pieces, index);
      return Message{Leader((host() + offset) % count), kOut + part.begin,
                     static_cast<size_t>(part.size)};
    };
    for (int index = 0; index <= pieces; ++index) {
      Step& step = AddStep();
      if (index < pieces && host() != source_) step.receives.push_back(piece(count - 1, index));
      if (index > 0 && (host() + 1) % count != source_) step.sends.push_back(piece(1, index - 1));
    }
  }

  size_t bytes_;
  int root_;
  int source_;
};

// Until all agree, members of different hosts send each other even an empty part.
Schedule Parts(Planner& planner, PartFinder outgoing, PartFinder incoming) {
  const int rank = planner.rank();
  const int members = planner.hosts().members();
  const auto add = [&](Step& step, FunctionRef<bool(bool is_remote)> is_due) {
    for (int turn = 1; turn < members; ++turn) {
      for (const bool sends : {true, false}) {
        const int member = (rank + (sends ? turn : members - turn)) % members;
        const bool is_remote = planner.hosts().Of(member) != planner.host();
        const Range part = sends ? outgoing(member) : incoming(member);
        if (!is_due(is_remote) || (part.size == 0 && (planner.has_agreed() || !is_remote)))
          continue;
        (sends ? step.sends : step.receives)
            .push_back({member, (sends ? kIn : kOut) + part.begin, static_cast<size_t>(part.size)});
      }
    }
  };
  if (!planner.has_agreed())
    add(planner.AddStepOnHost(), [](bool is_remote) { return !is_remote; });
  Step& step = planner.AddStep();
  add(step, [&](bool is_remote) { return is_remote || planner.has_agreed(); });
  step.copies.push_back({kIn + outgoing(rank).begin, kOut + incoming(rank).begin,
                         static_cast<size_t>(incoming(rank).size)});
  return planner.Finish();
}

Schedule Rooted(const Party& party, size_t bytes, int root, bool gathers) {
  Planner planner(party);
  const int members = party.hosts.members();
  planner.FanSeconds(members - 1) > planner.HopSeconds() + planner.StepSeconds(1)
      ? planner.Agree()
      : planner.AgreeBefore(bytes);
  const auto size = static_cast<int64_t>(bytes);
  const auto one = [&](int member) { return Range{0, member == root ? size : 0}; };
  const auto each = [&](int member) {
    return party.rank == root ? Range{member * size, size} : Range();
  };
  return gathers ? Parts(planner, one, each) : Parts(planner, each, one);
}

}  // namespace

Schedule PlanAllGather(const Party& party, size_t bytes, std::optional<CopyAlgorithm> wanted) {
  return AllGatherPlanner(party, bytes).Run(wanted);
}

Schedule PlanAllGatherInStep(const Party& party, size_t bytes) {
  Planner planner(party);
  planner.HandOut([&](int peer, int member) {
    return Message{peer, member == party.rank ? kIn : kOut + member * bytes, bytes};
  });
  return planner.Finish();
}

Schedule PlanBroadcast(const Party& party, size_t bytes, int root,
                       std::optional<CopyAlgorithm> wanted) {
  return BroadcastPlanner(party, bytes, root).Run(wanted);
}

Schedule PlanGather(const Party& party, size_t bytes, int root) {
  return Rooted(party, bytes, root, /*gathers=*/true);
}

Schedule PlanScatter(const Party& party, size_t bytes, int root) {
  return Rooted(party, bytes, root, /*gathers=*/false);
}

Schedule PlanAllToAll(const Party& party, size_t bytes) {
  const auto size = static_cast<int64_t>(bytes);
  const auto part = [&](int member) { return Range{member * size, size}; };
  return PlanParts(party, part, part, bytes);
}

Schedule PlanBarrier(const Party& party) {
  Planner planner(party);
  planner.Agree();
  return planner.Finish();
}

Schedule PlanParts(const Party& party, PartFinder outgoing, PartFinder incoming, size_t longest) {
  Planner planner(party);
  planner.AgreeBefore(longest);
  return Parts(planner, outgoing, incoming);
}

}  // namespace tileweave::internal::schedules
