#include "compiler/passes/fence_notifies.h"

namespace tileweave::pto {
namespace {

// The state is the set of pipes with unfenced accesses. S also stands for drained stores, which a
// peer may still not see.
class Fencer {
 public:
  Fencer(Arch arch, llvm::function_ref<bool(Operation*)> runs, const SyncWriter& writer)
      : arch_(arch), runs_(runs), writer_(writer) {}

  // Without `insert`, only finds what would be unfenced at the end.
  PipeSet Follow(Block& block, PipeSet unfenced, bool insert) {
    for (Operation& op : block) {
      if (!runs_(&op)) continue;
      if (const Instruction instruction(&op); instruction.Is(Family::kNotify)) {
        if (insert && (unfenced & ~kFencedPipes) != 0)
          writer_.Barrier(&op, Pipe::kAll, "the notify must not overtake a scatter");
        if (insert && unfenced != 0)
          writer_.Fence(&op, "the notify must not overtake earlier accesses to global memory");
        unfenced = 0;
      } else if (instruction) {
        unfenced |= GlobalPipes(instruction);
      } else if (auto fence = dyn_cast<FenceOp>(op);
                 fence && fence.getScope().text() != "local_memory") {
        unfenced &= ~kFencedPipes;
      } else if (BarrierOf(&op) == Pipe::kAll && unfenced != 0) {
        unfenced = SetOf(Pipe::kS);
      } else if (isa<func::CallOp>(op)) {
        unfenced |= SetOf(Pipe::kS);
      } else if (op.getNumRegions() > 0) {
        unfenced = FollowRegions(&op, unfenced, insert);
      }
    }
    return unfenced;
  }

 private:
  PipeSet GlobalPipes(const Instruction& op) const {
    const Route route = op.RouteOn(arch_);
    for (const auto [i, slot] : llvm::enumerate(op.spec().slots)) {
      // A scalar load has its value before the next op starts.
      const bool matters =
          slot.role != Role::kValue && (slot.role != Role::kRead || route.last != Pipe::kS);
      if (matters && !op.Slot(i).empty() && SpaceOf(op.Slot(i)[0].getType()) == Space::kGlobal)
        return SetOf(route.last);
    }
    return 0;
  }

  PipeSet FollowRegions(Operation* op, PipeSet in, bool insert) {
    const bool is_loop = isa<scf::ForOp, scf::WhileOp>(op);
    // What any region leaves behind may reach the start of each in a loop.
    if (is_loop && insert) in |= FollowRegions(op, 0, false);
    PipeSet out = is_loop ? in : 0;
    for (Region& region : op->getRegions())
      out |= region.empty() ? in : Follow(region.front(), in, insert);
    return out;
  }

  Arch arch_;
  llvm::function_ref<bool(Operation*)> runs_;
  const SyncWriter& writer_;
};

}  // namespace

void FenceNotifies(func::FuncOp function, bool has_callers,
                   llvm::function_ref<bool(Operation*)> runs, const SyncWriter& writer) {
  Fencer(TargetOf(function), runs, writer)
      .Follow(function.front(), has_callers ? SetOf(Pipe::kS) : 0, true);
}

}  // namespace tileweave::pto
