// Follows hand-written flags along all paths. A flag is one bit, and a path ends at a wait that
// hangs.
#include <bitset>

#include "compiler/ir/constants.h"
#include "compiler/ir/program.h"
#include "compiler/passes/passes.h"
#include "llvm/ADT/MapVector.h"

namespace tileweave::pto {
namespace {

using FlagSet = std::bitset<size_t{kNumPipes} * kNumPipes * kNumEventIds>;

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

  void Check(func::FuncOp root) {
    const FlagState end = Follow(root.front(), {{}, FlagSet().set()});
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
        Warn(op, fmt::format("unbalanced: {} is already set here", FlagName(use)));
      } else if (use.sets && last_set_[index] == op && end.set[index] && !end.clear[index]) {
        Warn(op, fmt::format("unbalanced: {} is still set when the kernel returns", FlagName(use)));
      }
    }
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
    for (int id = use.id.value_or(0); id <= use.id.value_or(kNumEventIds - 1); ++id) {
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
    auto [known, added] = touched_.try_emplace(callee, false);
    if (added) {
      known->second = llvm::any_of(Descendants(callee), [](Operation* op) {
        return FlagUseOf(op) || isa<func::CallOp>(op);
      });
    }
    return known->second ? FollowOnce(callee.front(), in) : in;
  }

  const Functions& functions_;
  Core core_;
  llvm::MapVector<Operation*, Visit> visits_;
  DenseMap<Block*, Cached> cache_;
  DenseMap<Operation*, bool> touched_;
  std::array<Operation*, FlagSet().size()> last_set_ = {};
  FlagSet computed_;
};

}  // namespace

void CheckFlags(ModuleOp top) {
  const Functions functions(top);
  DenseSet<Operation*> called;
  bool has_flags = false, has_cores = false;
  for (Operation* op : Descendants(top)) {
    if (auto call = dyn_cast<func::CallOp>(op)) called.insert(functions.Callee(call));
    has_flags |= FlagUseOf(op).has_value();
    has_cores |= isa<CubeSectionOp, VectorSectionOp>(op) ||
                 (isa<func::FuncOp>(op) && CoreOf(op) != Core::kAny);
  }
  for (func::FuncOp function : functions.all()) {
    // What flags a helper finds set is up to its callers.
    if (!has_flags || function.isExternal() || function.isPrivate() || called.contains(function))
      continue;
    for (const Core core : {Core::kVector, Core::kCube}) {
      if (CoreOf(function) == core ||
          (CoreOf(function) == Core::kAny && (has_cores || core == Core::kVector))) {
        FlagChecker(functions, core).Check(function);
      }
    }
  }
}

}  // namespace tileweave::pto
