#include "compiler/passes/refresh_scalars.h"

#include "compiler/ir/constants.h"
#include "compiler/ir/room.h"

namespace tileweave::pto {
namespace {

bool IsScalarAccess(const Instruction& op) {
  return op.Is(Family::kScalarLoad) || op.Is(Family::kScalarStore);
}

class Refresher {
 public:
  Refresher(CoreView& core, const SyncWriter& writer) : core_(core), writer_(writer) {}

  void Run() {
    for (Operation* op : core_.Ops()) {
      const Instruction access(op);
      if (!IsScalarAccess(access) || SpaceOf(op->getOperand(0).getType()) != Space::kGlobal)
        continue;
      if (MeetsTransfer(access, false)) Refresh(access, op);
      if (access.Is(Family::kScalarLoad) || !MeetsTransfer(access, true)) continue;
      Operation* next = op->getNextNode();
      Refresh(access, next);
      writer_.Fence(next, "a transfer must see the scalar that is stored before");
    }
  }

 private:
  // Whether it may write the scalar or, with `or_reads`, read it, other than through the cache.
  bool Transfers(Operation* op, const Instruction& access, bool or_reads) {
    if (auto call = dyn_cast<func::CallOp>(op)) return core_.program().EffectOf(call).uses_pipes;
    const Instruction other(op);
    if (!other || IsScalarAccess(other)) return false;
    Places& places = core_.places();
    return llvm::any_of(EffectsOf(other, TargetOf(op)).uses, [&](const MemoryUse& use) {
      if (!use.handle || SpaceOf(use.handle.getType()) != Space::kGlobal) return false;
      return (use.writes || or_reads) && llvm::any_of(places.Of(use.handle), [&](int theirs) {
               return llvm::any_of(places.Of(access["ptr"]), [&](int own) {
                 return places.Overlap(own, places.WithoutWindow(theirs), op->getBlock(), 0);
               });
             });
    });
  }

  bool Holds(Operation* op, const Instruction& access, bool or_reads) {
    const auto [known, added] = holds_.try_emplace({op, access["ptr"], or_reads}, false);
    if (!added) return known->second;
    const auto transfers = [&](Operation* each) { return Transfers(each, access, or_reads); };
    return known->second =
               core_.Runs(op) && (transfers(op) || llvm::any_of(Descendants(op), transfers));
  }

  static bool Refreshes(Operation* op, const Instruction& access) {
    auto refresh = dyn_cast<InvalidateOp>(op);
    if (!refresh || !refresh.getAddr()) return refresh != nullptr;
    auto sum = refresh.getAddr().getDefiningOp<AddPtrOp>();
    return (sum && sum.getSource() == access["ptr"] && sum.getOffset() == access["offset"]) ||
           (refresh.getAddr() == access["ptr"] && ConstantOf(access["offset"]) == 0);
  }

  // On some path from the access, forwards or backwards, before its line is refreshed.
  bool MeetsTransfer(const Instruction& access, bool forwards) {
    const auto step = [&](Operation* op) {
      return forwards ? op->getNextNode() : op->getPrevNode();
    };
    for (Operation* at = access.op(); at != core_.function(); at = at->getParentOp()) {
      if (isa<scf::ForOp, scf::WhileOp>(at) && Holds(at, access, forwards)) return true;
      for (Operation* op = step(at); op != nullptr; op = step(op)) {
        if (Refreshes(op, access)) return false;
        if (Holds(op, access, forwards)) return true;
      }
    }
    return core_.program().called.contains(core_.function());
  }

  static void Refresh(const Instruction& access, Operation* next) {
    OpBuilder builder(next);
    const auto named = dyn_cast<mlir::NameLoc>(access.op()->getLoc());
    const Location at = named ? named.getChildLoc() : access.op()->getLoc();
    const Value pointer = access["ptr"];
    OperationState state(at, InvalidateOp::getOperationName());
    state.addOperands(
        builder.create<AddPtrOp>(at, pointer.getType(), pointer, access["offset"]).getResult());
    builder.create(state);
  }

  CoreView& core_;
  const SyncWriter& writer_;
  DenseMap<std::tuple<Operation*, Value, int>, bool> holds_;
};

}  // namespace

void RefreshScalars(CoreView& core, const SyncWriter& writer) {
  if (!IsRoomy(core.function())) Refresher(core, writer).Run();
}

}  // namespace tileweave::pto
