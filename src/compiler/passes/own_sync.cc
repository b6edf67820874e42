#include "compiler/passes/own_sync.h"

#include <set>

#include "compiler/passes/flow_graph.h"

namespace tileweave::pto {
namespace {

// Nodes passed, for all accesses together: a few seconds.
constexpr int64_t kMaxFollowedNodes = 50'000'000;
// At every so many nodes, a state from which no hazard was found is kept, up to some number. So
// accesses to one place need not each be followed to the end.
constexpr int kCheckpointSpacing = 61;
constexpr size_t kMaxCheckpoints = 500'000;
// So many trips later stands for any number.
constexpr int kManyTrips = kMaxDistance + 1;

// What holds for one access on all paths from it to a node.
struct Spread {
  // The pipes that know it to be complete.
  PipeSet knowing;
  // The flags that may be set, and the tokens, without that news. A wait for any other flag learns
  // it, or else hangs.
  FlagSet stale;
  uint32_t stale_tokens = UINT32_MAX;

  // True if that changed anything.
  bool Meet(const Spread& other) {
    const Spread before = *this;
    *this = {static_cast<PipeSet>(knowing & other.knowing), stale | other.stale,
             stale_tokens | other.stale_tokens};
    return *this != before;
  }
  bool operator==(const Spread&) const = default;
};

// `loop` is the innermost one around the access that has not ended since, and has gone round
// `trips` times. It may be null.
struct Whereabouts {
  int trips, node;
  Operation* loop;

  auto operator<=>(const Whereabouts&) const = default;
};

Operation* LoopAround(Operation* op) {
  do {
    op = op->getParentOp();
  } while (op != nullptr && !isa<scf::ForOp, scf::WhileOp>(op));
  return op;
}

class HazardFinder {
  using Kind = FlowNode::Kind;

 public:
  HazardFinder(CoreView& core, bool to_the_end)
      : core_(core),
        places_(core.places()),
        graph_(BuildFlowGraph(core)),
        to_the_end_(to_the_end) {}

  std::optional<OpenHazards> Run() {
    FindSetFlags();
    FlagSet vague;
    for (const FlowNode& node : graph_.nodes) {
      if (node.kind == Kind::kSet && !llvm::has_single_bit(node.ids)) vague |= Flags(node);
      for (const Access* access : node.accesses)
        Users(*access, access->writes) |= SetOf(access->first);
    }
    for (const auto [i, node] : llvm::enumerate(graph_.nodes)) {
      const std::optional<FlagSet>& set = set_before_[i];
      if (!set) continue;
      if (node.kind == Kind::kSet && (*set & Flags(node)).any())
        open_.repeated_sets.insert(node.op);
      if (Instruction(node.op) && set->any())
        RefuseHeldFlags(node.op, *set & ~vague & FlagsOf(node.summary->ids));
      for (const Access* access : node.accesses) {
        if (followed_ <= kMaxFollowedNodes) Follow(*access, i, *set);
      }
    }
    return followed_ > kMaxFollowedNodes ? std::nullopt : std::optional(std::move(open_));
  }

 private:
  static FlagSet Flags(const FlowNode& node) { return FlagsOf(node.from, node.to, node.ids); }

  // The pipes that read, or write, the space of an access.
  PipeSet& Users(const Access& access, bool writes) {
    return users_[static_cast<int>(places_[access.place].space)][writes];
  }

  // What a node does to the flags that may be set.
  void Apply(const FlowNode& node, FlagSet& set) const {
    if (node.kind == Kind::kSet) set |= Flags(node);
    if (node.kind == Kind::kWait && llvm::has_single_bit(node.ids)) set &= ~Flags(node);
    if (auto call = dyn_cast_or_null<func::CallOp>(node.op))
      set |= core_.program().flags.lookup(core_.program().functions.Callee(call)).exit;
  }

  void FindSetFlags() {
    set_before_.resize(graph_.nodes.size());
    set_before_[0] = core_.program().flags.lookup(core_.function()).entry;
    for (std::set<int> work = {0}; !work.empty();) {
      const int i = work.extract(work.begin()).value();
      FlagSet set = set_before_[i].value_or(FlagSet());
      Apply(graph_.nodes[i], set);
      for (const int next : graph_.nodes[i].next) {
        const FlagSet joined = set | set_before_[next].value_or(FlagSet());
        if (std::exchange(set_before_[next], joined) != joined) work.insert(next);
      }
    }
  }

  // The phases of inner blocks mean nothing once `loop` has gone round.
  int PlaceAcross(int place, Operation* loop) {
    Block* scope = places_[place].phase.scope;
    if (scope == nullptr || !loop->isAncestor(scope->getParentOp())) return place;
    const bool is_whole_body =
        scope == &loop->getRegion(0).front() &&
        (loop->getNumRegions() == 1 || loop->getRegion(1).front().without_terminator().empty());
    return is_whole_body ? place : places_.WithPhase(place, {});
  }

  void Compare(const Access& earlier, const Access& later, PipeSet knowing, Whereabouts at) {
    const Space space = places_[earlier.place].space;
    if ((later.after & SetOf(earlier.last)) != 0 ||
        (knowing & (later.after | SetOf(later.first))) != 0 ||
        space != places_[later.place].space ||
        (!earlier.writes && !later.writes && (space != Space::kAcc || earlier.last == later.first)))
      return;
    Block* body = at.trips > 0 ? &at.loop->getRegion(0).front() : nullptr;
    if (body == nullptr ? places_.Overlap(earlier.place, later.place, nullptr, 0)
                        : places_.Overlap(PlaceAcross(earlier.place, at.loop),
                                          PlaceAcross(later.place, at.loop), body,
                                          at.trips == kManyTrips ? INT_MAX : at.trips)) {
      ++hazards_;
      open_.pairs.insert({earlier.op, later.op, body});
      open_.ops.insert(earlier.op);
      open_.ops.insert(later.op);
    }
  }

  void Pass(const Access& access, Whereabouts& at, Spread& spread) {
    const FlowNode& node = graph_.nodes[at.node];
    // These pass the news on, once they have finished their work.
    const PipeSet telling = spread.knowing | SetOf(access.last);
    const bool tells = (telling & SetOf(node.from)) != 0;
    switch (node.kind) {
      case Kind::kJoint:
        break;
      case Kind::kWork:
        for (const Access* later : node.accesses) Compare(access, *later, spread.knowing, at);
        for (int pipe = 0; pipe < kNumPipes; ++pipe)
          spread.knowing |= (node.summary->waited[pipe] & telling) != 0 ? 1 << pipe : 0;
        if (!isa<func::CallOp>(node.op)) break;
        Apply(node, spread.stale);
        spread.stale_tokens = UINT32_MAX;
        break;
      case Kind::kSet:
        if (!tells) Apply(node, spread.stale);
        break;
      case Kind::kWait:
        // The scalar unit issues every op, so all later ones wait with it.
        if ((spread.stale & Flags(node)).none())
          spread.knowing |= node.to == Pipe::kS ? kAllPipes : SetOf(node.to);
        Apply(node, spread.stale);
        break;
      case Kind::kGiveToken:
        if (!tells) spread.stale_tokens |= node.ids;
        if (tells && llvm::has_single_bit(node.ids)) spread.stale_tokens &= ~node.ids;
        break;
      case Kind::kTakeToken:
        if ((spread.stale_tokens & node.ids) == 0) spread.knowing |= SetOf(node.to);
        break;
      case Kind::kAgain:
        if (at.loop == node.op) at.trips = std::min(at.trips + 1, kManyTrips);
        break;
      case Kind::kLeave:
        if (at.loop == node.op) at = {0, at.node, LoopAround(node.op)};
    }
  }

  void Follow(const Access& access, int source, const FlagSet& set) {
    const bool excludes_readers = access.writes || places_[access.place].space == Space::kAcc;
    PipeSet concerned = Users(access, true) | (excludes_readers ? Users(access, false) : 0);
    if (to_the_end_ && !open_.leaves_work) concerned |= SetOf(Pipe::kS);
    if (RunsInOrder(access.last, arch_)) concerned &= ~SetOf(access.last);
    std::map<Whereabouts, Spread>& safe = safe_[{access.place, access.last, access.writes}];
    const int64_t hazards_before = hazards_;
    // Only at checkpoints, and where paths part or join.
    std::map<Whereabouts, Spread> reached;
    std::set<Whereabouts> work;
    const auto leave = [&](Whereabouts at, const Spread& spread) {
      open_.leaves_work |= at.node + 1 == std::ssize(graph_.nodes) && to_the_end_ &&
                           (concerned & ~spread.knowing & SetOf(Pipe::kS)) != 0;
      for (const int next : graph_.nodes[at.node].next) {
        at.node = next;
        if (const auto known = next % kCheckpointSpacing == 0 ? safe.find(at) : safe.end();
            known != safe.end() && !Spread(known->second).Meet(spread))
          continue;
        const auto [entry, added] = reached.try_emplace(at, spread);
        if (added || entry->second.Meet(spread)) work.insert(at);
      }
    };
    leave({0, source, LoopAround(access.op)}, {access.before, set});
    while (!work.empty()) {
      Whereabouts at = work.extract(work.begin()).value();
      for (Spread spread = reached.at(at); (concerned & ~spread.knowing) != 0; ++followed_) {
        Pass(access, at, spread);
        const ArrayRef<int> next = graph_.nodes[at.node].next;
        if (next.size() != 1 || graph_.nodes[next[0]].predecessors != 1 ||
            next[0] % kCheckpointSpacing == 0) {
          leave(at, spread);
          followed_ += 10;
          break;
        }
        at.node = next[0];
      }
    }
    for (const auto& [at, spread] : reached) {
      if (hazards_ == hazards_before && at.node % kCheckpointSpacing == 0 &&
          checkpoints_ < kMaxCheckpoints)
        checkpoints_ += safe.insert_or_assign(at, spread).second ? 1 : 0;
    }
  }

  CoreView& core_;
  Places& places_;
  Arch arch_ = TargetOf(core_.function());
  FlowGraph graph_;
  bool to_the_end_;
  // For each node that a path reaches, the flags that may be set there.
  std::vector<std::optional<FlagSet>> set_before_;
  std::array<std::array<PipeSet, 2>, kNumSpaces> users_ = {};
  // By an access's place, its last pipe, and whether it writes.
  std::map<std::tuple<int, Pipe, bool>, std::map<Whereabouts, Spread>> safe_;
  size_t checkpoints_ = 0;
  int64_t followed_ = 0, hazards_ = 0;
  OpenHazards open_;
};

}  // namespace

std::optional<OpenHazards> FindOpenHazards(CoreView& core, bool to_the_end) {
  return HazardFinder(core, to_the_end).Run();
}

}  // namespace tileweave::pto
