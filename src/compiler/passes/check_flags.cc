// Follows hand-written flags along all paths. A flag is one bit, and a path ends at a wait that
// hangs.
#include "compiler/passes/check_flags.h"

#include "compiler/ir/constants.h"
#include "compiler/passes/passes.h"
#include "llvm/ADT/MapVector.h"

namespace tileweave::pto {
namespace {

size_t FlagIndex(Pipe from, Pipe to, int id) {
  return (static_cast<size_t>(from) * kNumPipes + static_cast<size_t>(to)) * kNumEventIds + id;
}

// For each flag, whether some path gets here with it set, and some with it clear.
struct FlagState {
  FlagSet set, clear;

  // True if that added anything.
  bool Join(const FlagState& other) {
    const bool grew = (other.set & ~set).any() || (other.clear & ~clear).any();
    set |= other.set;
    clear |= other.clear;
    return grew;
  }
};

std::string FlagName(const FlagUse& use) {
  return fmt::format("the flag from {} to {}{}", Name(use.from), Name(use.to),
                     use.id ? fmt::format(" with id {}", *use.id) : "");
}

class FlagChecker {
 public:
  FlagChecker(const Functions& functions, Core core) : functions_(functions), core_(core) {}

  void Survey(func::FuncOp root, DenseMap<Operation*, FlagsAround>& around) {
    Follow(root.front(), {{}, FlagSet().set()});
    for (const auto& [body, states] : cache_) {
      if (!isa<func::FuncOp>(body->getParentOp())) continue;
      around[body->getParentOp()].entry |= states.in.set;
      if (HasFlags(body->getParentOp())) around[body->getParentOp()].exit |= states.out.set;
    }
  }

  void Check(func::FuncOp root, bool strict) {
    const FlagState end = Follow(root.front(), {{}, FlagSet().set()});
    for (const auto& [op, state] : at_instructions_) {
      RefuseHeldFlags(
          op, state.set & ~state.clear & FlagsOf(EffectsOf(Instruction(op), TargetOf(op)).ids));
    }
    std::optional<Refusal> unbalanced;
    const auto report = [&](Operation* op, const FlagUse& use, const char* fault) {
      const std::string message = fmt::format("unbalanced: {} is {}", FlagName(use), fault);
      if (!strict) Warn(op, message);
      if (strict && !unbalanced) unbalanced = {op->getLoc(), message};
    };
    for (const auto& [op, found] : visits_) {
      const FlagUse& use = found.use;
      if (found.may_be_wrong && !found.may_be_right && !use.sets) {
        throw Refusal{op->getLoc(),
                      fmt::format("deadlock: {} waits for {}, which no path sets before it",
                                  Name(use.to), FlagName(use))};
      }
      // A computed id may be any, so nothing is certain about the ids between its pipes.
      if (computed_[FlagIndex(use.from, use.to, 0)] || !use.id) continue;
      const size_t index = FlagIndex(use.from, use.to, *use.id);
      if (!use.sets && found.may_be_wrong) {
        Warn(op, fmt::format("deadlock: {} waits for {}, which only some paths set before it",
                             Name(use.to), FlagName(use)));
      } else if (use.sets && !found.may_be_right && found.may_be_wrong) {
        report(op, use, "already set here, so one signal is lost");
      } else if (use.sets && last_set_[index] == op && end.set[index] && !end.clear[index]) {
        report(op, use, "still set when the kernel returns, and would mislead the next one");
      }
    }
    if (unbalanced) throw Refusal(*unbalanced);
  }

 private:
  struct Visit {
    FlagUse use;
    bool may_be_right = false, may_be_wrong = false;
  };
  struct Cached {
    FlagState in, out;
  };

  static void Warn(Operation* op, const std::string& message) {
    mlir::emitWarning(op->getLoc(), message);
  }

  void Apply(Operation* op, const FlagUse& use, FlagState& state) {
    Visit& visit = visits_.insert({op, {use}}).first->second;
    if (!use.id) computed_.set(FlagIndex(use.from, use.to, 0));
    const unsigned ids = PossibleIds(use, indices_);
    for (int id = 0; id < kNumEventIds; ++id) {
      if ((ids >> id & 1) == 0) continue;
      const size_t i = FlagIndex(use.from, use.to, id);
      const bool set = state.set[i], clear = state.clear[i];
      visit.may_be_right |= use.sets ? clear : set;
      visit.may_be_wrong |= use.sets ? set : clear;
      if (use.sets) last_set_[i] = op;
      state.set[i] = (use.sets && (set || clear)) || (!use.id && set);
      state.clear[i] = (!use.sets && set) || (!use.id && clear);
    }
  }

  // States only grow, so a body that has been followed from a larger one need not be again.
  FlagState FollowOnce(Block& body, const FlagState& in) {
    if (cache_[&body].in.Join(in)) {
      const FlagState out = Follow(body, cache_[&body].in);
      cache_[&body].out = out;
    }
    return cache_[&body].out;
  }

  FlagState FollowLoop(Operation* loop, const FlagState& in) {
    const std::optional<int64_t> trips = TripCount(loop);
    if (trips == 0) return in;
    FlagState head = in, out;
    while (true) {
      FlagState back = out = FollowOnce(loop->getRegion(0).front(), head);
      if (isa<scf::WhileOp>(loop)) back = FollowOnce(loop->getRegion(1).front(), out);
      if (trips == 1 || !head.Join(back)) break;
    }
    if (!trips && isa<scf::ForOp>(loop)) out.Join(in);
    return out;
  }

  FlagState FollowBranch(Operation* branch, const FlagState& in) {
    const std::optional<int64_t> condition =
        isa<scf::IfOp>(branch) ? ConstantOf(branch->getOperand(0)) : std::nullopt;
    FlagState out;
    for (Region& region : branch->getRegions()) {
      if (condition && *condition == region.getRegionNumber()) continue;
      out.Join(region.empty() ? in : Follow(region.front(), in));
    }
    return out;
  }

  FlagState Follow(Block& block, FlagState state) {
    for (Operation& op : block) {
      if (const auto use = FlagUseOf(&op)) {
        Apply(&op, *use, state);
      } else if (Instruction(&op)) {
        const Core needed = Instruction(&op).NeededCore();
        if (needed == Core::kAny || needed == core_) at_instructions_[&op].Join(state);
      } else if (isa<scf::ForOp, scf::WhileOp>(op)) {
        state = FollowLoop(&op, state);
      } else if (auto call = dyn_cast<func::CallOp>(op)) {
        state = FollowCall(functions_.Callee(call), state);
      } else if (op.getNumRegions() > 0 &&
                 (!isa<CubeSectionOp, VectorSectionOp>(op) || CoreOf(&op) == core_)) {
        state = FollowBranch(&op, state);
      }
    }
    return state;
  }

  FlagState FollowCall(func::FuncOp callee, const FlagState& in) {
    if (callee.isExternal() || (CoreOf(callee) != Core::kAny && CoreOf(callee) != core_)) return in;
    const FlagState out = FollowOnce(callee.front(), in);
    return HasFlags(callee) ? out : in;
  }

  bool HasFlags(Operation* function) {
    if (const auto known = has_flags_.find(function); known != has_flags_.end())
      return known->second;
    const bool found = llvm::any_of(Descendants(function), [&](Operation* op) {
      auto call = dyn_cast<func::CallOp>(op);
      return FlagUseOf(op) || (call && HasFlags(functions_.Callee(call)));
    });
    return has_flags_[function] = found;
  }

  const Functions& functions_;
  Core core_;
  llvm::MapVector<Operation*, Visit> visits_;
  DenseMap<Block*, Cached> cache_;
  llvm::MapVector<Operation*, FlagState> at_instructions_;
  DenseMap<Operation*, bool> has_flags_;
  IndexAnalysis indices_;
  std::array<Operation*, FlagSet().size()> last_set_ = {};
  FlagSet computed_;
};

// Each function that nothing calls, with each kind of core that runs it; none if there is no flag.
SmallVector<std::pair<func::FuncOp, Core>> FlagRoots(const Functions& functions) {
  DenseSet<Operation*> called;
  bool has_flags = false, has_cores = false;
  for (const func::FuncOp function : functions.all()) {
    for (Operation* op : Descendants(function)) {
      if (auto call = dyn_cast<func::CallOp>(op)) called.insert(functions.Callee(call));
      has_flags |= FlagUseOf(op).has_value();
      has_cores |= isa<CubeSectionOp, VectorSectionOp>(op);
    }
    has_cores |= CoreOf(function) != Core::kAny;
  }
  SmallVector<std::pair<func::FuncOp, Core>> roots;
  for (func::FuncOp function : functions.all()) {
    if (!has_flags || function.isExternal() || called.contains(function)) continue;
    for (const Core core : {Core::kVector, Core::kCube}) {
      if (CoreOf(function) == core ||
          (CoreOf(function) == Core::kAny && (has_cores || core == Core::kVector)))
        roots.emplace_back(function, core);
    }
  }
  return roots;
}

}  // namespace

FlagSet FlagsOf(Pipe from, Pipe to, unsigned ids) { return FlagSet(ids) << FlagIndex(from, to, 0); }

FlagSet FlagsOf(const EventIds& ids) {
  FlagSet flags;
  for (int from = 0; from < kNumPipes; ++from) {
    for (int to = 0; to < kNumPipes; ++to) {
      if (ids[from][to] != 0)
        flags |= FlagsOf(static_cast<Pipe>(from), static_cast<Pipe>(to), ids[from][to]);
    }
  }
  return flags;
}

unsigned PossibleIds(const FlagUse& use, IndexAnalysis& indices) {
  const SmallVector<int64_t, 4> values =
      use.id ? SmallVector<int64_t, 4>{*use.id} : indices.ValuesOf(use.dynamic_id);
  unsigned ids = 0;
  for (const int64_t id : values) ids |= id >= 0 && id < kNumEventIds ? 1U << id : 0;
  return ids != 0 ? ids : kAnyEventId;
}

void RefuseHeldFlags(Operation* op, const FlagSet& held) {
  for (size_t i = 0; held.any() && i < held.size(); ++i) {
    if (!held[i]) continue;
    const size_t pipes = i / kNumEventIds;
    Refuse(op, "pto-isa uses {} within this op, but it is still set here; give it another id",
           FlagName({true,
                     static_cast<Pipe>(pipes / kNumPipes),
                     static_cast<Pipe>(pipes % kNumPipes),
                     i % kNumEventIds,
                     {}}));
  }
}

DenseMap<Operation*, FlagsAround> FlagsAroundCalls(const Functions& functions) {
  DenseMap<Operation*, FlagsAround> around;
  for (const auto& [root, core] : FlagRoots(functions))
    FlagChecker(functions, core).Survey(root, around);
  return around;
}

void CheckFlags(ModuleOp top, bool strict) {
  const Functions functions(top);
  for (auto [root, core] : FlagRoots(functions)) {
    // What flags a helper finds set is up to its callers.
    if (!root.isPrivate()) FlagChecker(functions, core).Check(root, strict);
  }
}

}  // namespace tileweave::pto
