#include "ops/schedules/sums.h"

#include <algorithm>
#include <array>

#include "base/dtype.h"

namespace tileweave::internal::schedules {
namespace {

using Goal = Sum::Goal;

constexpr double kFoldBytesPerSecond = 16e9;
constexpr double kMostScratchBytes = 64 * kMiB;

Range Common(Range a, Range b) {
  const int64_t begin = std::max(a.begin, b.begin);
  return {begin, std::max<int64_t>(std::min(a.end(), b.end()) - begin, 0)};
}

Message Holding(int member, Elements elements, int64_t count) {
  return {member, elements.spot, count * SizeOf(elements.dtype)};
}

class SumPlanner : Planner {
 public:
  SumPlanner(const Party& party, const Sum& sum)
      : Planner(party), sum_(sum), wide_(IsMatmulType(sum.in) ? DType::kFp32 : sum.in) {}

  std::array<double, 3> SecondsOfEach() const;
  SumAlgorithm Choose() const;
  Schedule Run(SumAlgorithm algorithm, bool in_one_piece);

 private:
  int members() const { return hosts().members(); }
  Range Wanted(int member) const;
  DType TypeOf(Range of_hosts) const;
  Elements Room(DType dtype, int64_t count) { return {Scratch(count * SizeOf(dtype)), dtype}; }
  // For one of a fold's inputs. In the place of the result, it takes no room in the cache.
  Elements RoomOr(Elements result, DType dtype, int64_t count) {
    const bool is_free = result.spot.area == Area::kScratch || !sum_.in_place;
    return is_free && result.dtype == dtype ? result : Room(dtype, count);
  }
  Elements In(int64_t index) const { return Elements{{Area::kIn}, sum_.in}.From(index); }
  Elements Out(int64_t index) const {
    return Elements{{Area::kOut}, sum_.out}.From(index - Wanted(rank()).begin);
  }
  // Where this rank keeps that part of the result.
  Elements ResultFor(Range part) {
    return Common(part, Wanted(rank())).size == part.size ? Out(part.begin)
                                                          : Room(sum_.out, part.size);
  }
  int64_t PieceElements(int peers) const;

  Elements AddOnHost(Step& step, int agent, Range part);
  Elements AddPartner(Step& step, const Hop& hop, Elements own, Range part);
  void HandToFollowers(Elements result, Range part);
  void Double(Range part);
  void Halve(Range part);
  void Slice(FunctionRef<Range(int member)> slice);

  const Sum& sum_;
  DType wide_;
};

Range SumPlanner::Wanted(int member) const {
  if (sum_.goal != Goal::kScattered)
    return {0, sum_.goal == Goal::kAll || member == sum_.root ? sum_.count : 0};
  return sum_.parts.empty() ? SplitEvenly(sum_.count, members(), member) : sum_.parts[member];
}

DType SumPlanner::TypeOf(Range of_hosts) const {
  if (of_hosts.size > 1) return wide_;
  return hosts().Members(static_cast<int>(of_hosts.begin)).size() > 1 ? sum_.of_host : sum_.in;
}

// Long enough that its steps' latency is small beside its bytes, and otherwise within the cache.
int64_t SumPlanner::PieceElements(int peers) const {
  const double hiding = 64 * levels() * link().latency * link().bytes_per_second / peers;
  int rooms = 2 * peers + 2;
  for (int each = 0; each < hosts().count(); ++each)
    rooms = std::max(rooms, 2 * levels() + 2 + static_cast<int>(hosts().Members(each).size()));
  const double bytes = std::min(std::max<double>(hiding, kMiB), kMostScratchBytes / rooms);
  return RoundUp(static_cast<int64_t>(bytes) / Width(wide_), kCacheLine);
}

// Gives the sum of this host's members, which only the agent has after the step.
Elements SumPlanner::AddOnHost(Step& step, int agent, Range part) {
  const std::span neighbours = hosts().Members(host());
  if (neighbours.size() == 1 || part.size == 0) return In(part.begin);
  if (agent != rank()) {
    step.sends.push_back(Holding(agent, In(part.begin), part.size));
    return In(part.begin);
  }
  Fold fold = {{}, ReduceOrder::kChain, Room(sum_.of_host, part.size), part.size, false};
  for (const int member : neighbours) {
    fold.inputs.push_back(member == rank() ? In(part.begin) : Room(sum_.in, part.size));
    if (member != rank()) step.receives.push_back(Holding(member, fold.inputs.back(), part.size));
  }
  return step.folds.emplace_back(std::move(fold)).result;
}

Elements SumPlanner::AddPartner(Step& step, const Hop& hop, Elements own, Range part) {
  const bool is_complete = hop.own.size + hop.other.size == hosts().count();
  const Elements result = is_complete ? ResultFor(part) : Room(wide_, part.size);
  const Elements other = RoomOr(result, TypeOf(hop.other), part.size);
  step.receives.push_back(Holding(hop.member, other, part.size));
  step.folds.push_back(
      {hop.own.begin < hop.other.begin ? std::vector{own, other} : std::vector{other, own},
       ReduceOrder::kChain, result, part.size, is_complete});
  return result;
}

// Also to those that want nothing of it, which learn from it that all agree.
void SumPlanner::HandToFollowers(Elements result, Range part) {
  Step& step = AddStep();
  const Range own = Common(part, Wanted(rank()));
  if (!leads()) return step.receives.push_back(Holding(Leader(host()), Out(own.begin), own.size));
  for (const int member : followers()) {
    const Range wanted = Common(part, Wanted(member));
    step.sends.push_back(Holding(member, result.From(wanted.begin - part.begin), wanted.size));
  }
  if (own.size == 0 || result.spot.area == Area::kOut) return;
  step.copies.push_back(
      {result.From(own.begin - part.begin).spot, Out(own.begin).spot, own.size * SizeOf(sum_.out)});
}

void SumPlanner::Double(Range part) {
  const int root_host = hosts().Of(sum_.root);
  const int group = GroupOf(host());
  Elements own = AddOnHost(AddStepOnHost(), Leader(host()), part);
  for (const Hop& hop : Hops()) {
    // Towards a root, data goes only to the groups on the way there.
    const auto is_needed = [&](bool here) {
      if (sum_.goal != Goal::kRoot) return true;
      if (hop.closes) return root_host == (here ? host() : hop.other.begin);
      const int receiver = here ? group : group ^ hop.distance;
      return hop.distance == 0 || (receiver ^ GroupOf(root_host)) % (2 * hop.distance) == 0;
    };
    Step& step = AddStep();
    if (hop.sends) step.sends.push_back(Holding(hop.member, own, is_needed(false) ? part.size : 0));
    if (!hop.receives) continue;
    if (!is_needed(true)) {
      step.receives.push_back({hop.member});
    } else if (hop.closes) {
      step.receives.push_back(Holding(hop.member, own = ResultFor(part), part.size));
    } else {
      own = AddPartner(step, hop, own, part);
    }
  }
  HandToFollowers(own, part);
}

void SumPlanner::Halve(Range part) {
  Elements own = AddOnHost(AddStepOnHost(), Leader(host()), part);
  Range kept = part;
  std::vector<Step> returns;
  for (const Hop& hop : Hops()) {
    if (hop.closes) {
      Step& last = *returns.emplace(returns.begin());
      (hop.sends ? last.sends : last.receives)
          .push_back(Holding(hop.member, Out(part.begin), part.size));
      continue;
    }
    const auto half = [&](bool first) {
      const Range within = SplitEvenly(kept.size, 2, first ? 0 : 1);
      return hop.distance == 0 ? kept : Range{kept.begin + within.begin, within.size};
    };
    const Range mine = half(hop.own.begin < hop.other.begin);
    const Range theirs = half(hop.own.begin > hop.other.begin);
    Step& step = AddStep();
    if (hop.sends)
      step.sends.push_back(Holding(hop.member, own.From(theirs.begin - kept.begin), theirs.size));
    if (hop.receives) own = AddPartner(step, hop, own.From(mine.begin - kept.begin), mine);
    kept = mine;
    if (hop.distance == 0) continue;
    Step& back = returns.emplace_back();
    back.sends = {Holding(hop.member, Out(mine.begin), mine.size)};
    back.receives = {Holding(hop.member, Out(theirs.begin), theirs.size)};
  }
  for (; !returns.empty(); returns.pop_back()) AddStep() = std::move(returns.back());
  HandToFollowers(Out(part.begin), part);
}

// For each member, one rank of every host is the agent: it adds that host's parts of the member's
// slice, and later hands the result round.
void SumPlanner::Slice(FunctionRef<Range(int)> slice) {
  const Range own = slice(rank());
  const auto is_agent = [&](int member) { return hosts().Agent(host(), member) == rank(); };
  const auto is_remote = [&](int member) { return hosts().Of(member) != host(); };
  std::vector<Elements> sums;
  Step& local = AddStepOnHost();
  sums.reserve(members());
  for (int member = 0; member < members(); ++member)
    sums.push_back(AddOnHost(local, hosts().Agent(host(), member), slice(member)));

  Step& across = AddStep();
  for (int turn = 1; turn < members(); ++turn) {
    const int member = (rank() + turn) % members();
    if (is_remote(member) && is_agent(member))
      across.sends.push_back(Holding(member, sums[member], slice(member).size));
  }
  const Elements result = ResultFor(own);
  Fold& fold = across.folds.emplace_back(Fold{{}, ReduceOrder::kTree, result, own.size, true});
  for (int other = 0; other < hosts().count(); ++other) {
    const DType dtype = TypeOf({other, 1});
    const bool is_next = other == (host() + 1) % hosts().count();
    fold.inputs.push_back(other == host() ? sums[rank()]
                          : is_next       ? RoomOr(result, dtype, own.size)
                                          : Room(dtype, own.size));
    if (other != host())
      across.receives.push_back(
          Holding(hosts().Agent(other, rank()), fold.inputs.back(), own.size));
  }
  if (sum_.goal == Goal::kScattered) return;

  const auto into_out = [&](int peer, int member) {
    return Holding(peer, Out(slice(member).begin), slice(member).size);
  };
  if (sum_.goal == Goal::kAll) return HandOut(into_out);
  Step& back = AddStep();
  if (rank() != sum_.root) return back.sends.push_back(Holding(sum_.root, result, own.size));
  for (int member = 0; member < members(); ++member) {
    if (member != rank()) back.receives.push_back(into_out(member, member));
  }
}

std::array<double, 3> SumPlanner::SecondsOfEach() const {
  const auto wire = [&](DType dtype) {
    return link().SecondsFor(static_cast<double>(sum_.count * Width(dtype)));
  };
  const double first = wire(hosts().nested() ? sum_.of_host : sum_.in);
  const double wide = wire(wide_);
  const double back = sum_.goal == Goal::kScattered ? 0 : wire(sum_.out);
  const double fold = static_cast<double>(sum_.count * Width(wide_)) / kFoldBytesPerSecond;
  const double pairing = pairs() > 0 ? first + fold + wire(sum_.out) : 0;
  // Slices connect all pairs, and their streams get in each other's way. So they are not for short
  // sums, nor for those that halving does in as few bytes.
  const bool halves_well =
      sum_.goal == Goal::kAll && pairs() == 0 && !hosts().nested() && sum_.in == wide_;
  const bool is_short = sum_.count * SizeOf(sum_.in) < members() * kKiB;
  const bool shuns_slices = members() > 2 && (is_short || halves_well);
  const double share = 1 - 1.0 / hosts().count();
  return {HopSeconds() + pairing + first + (levels() - 1) * wide + levels() * fold,
          sum_.goal != Goal::kAll
              ? HUGE_VAL
              : HopSeconds() + StepSeconds(levels()) + pairing + (wide + back + fold) * share,
          shuns_slices ? HUGE_VAL
                       : FanSeconds(hosts().count() - 1) * (sum_.goal == Goal::kScattered ? 1 : 2) +
                             (first + back + fold) * share};
}

SumAlgorithm SumPlanner::Choose() const {
  // A root gets as many bytes from one other rank's slices, and later.
  if (sum_.goal == Goal::kRoot && members() == 2) return SumAlgorithm::kDoubling;
  const std::array seconds = SecondsOfEach();
  // With two hosts, halving is slicing without the other members' help.
  const auto best = static_cast<SumAlgorithm>(std::ranges::min_element(seconds) - seconds.begin());
  return best == SumAlgorithm::kHalving && levels() == 1 ? SumAlgorithm::kSlices : best;
}

Schedule SumPlanner::Run(SumAlgorithm algorithm, bool in_one_piece) {
  const bool slices = algorithm == SumAlgorithm::kSlices;
  const auto share = [&](int member) {
    if (!slices) return Range{0, sum_.count};
    return sum_.goal == Goal::kScattered ? Wanted(member)
                                         : SplitEvenly(sum_.count, members(), member);
  };
  const int64_t most = share(0).size;
  const int64_t piece = in_one_piece
                            ? std::max<int64_t>(most, 1)
                            : EvenStep(most, PieceElements(slices ? members() - 1 : 1), kCacheLine);
  AgreeBefore(std::min(piece, most) * SizeOf(wide_));
  for (int64_t done = 0; done == 0 || done < most; done += piece, FreeScratch()) {
    const auto part = [&](int member) {
      return Common(share(member), {share(member).begin + done, piece});
    };
    slices ? Slice(part) : algorithm == SumAlgorithm::kHalving ? Halve(part(0)) : Double(part(0));
  }
  return Finish();
}

}  // namespace

Schedule Plan(const Party& party, const Sum& sum, std::optional<SumAlgorithm> algorithm) {
  SumPlanner planner(party, sum);
  return planner.Run(algorithm ? *algorithm : planner.Choose(), /*in_one_piece=*/false);
}

Schedule PlanInStep(const Party& party, const Sum& sum) {
  const bool swaps = party.hosts.members() == 2 && sum.goal == Goal::kAll;
  return SumPlanner(party, sum)
      .Run(swaps ? SumAlgorithm::kDoubling : SumAlgorithm::kSlices, /*in_one_piece=*/true);
}

double Predict(const Party& party, const Sum& sum) {
  return std::ranges::min(SumPlanner(party, sum).SecondsOfEach());
}

}  // namespace tileweave::internal::schedules
