#include "compiler/passes/await_copies.h"

namespace tileweave::pto {
namespace {

// The copies of a session end in order, so a wait for a later one will do.
bool Awaits(Operation* op, const Instruction& copy) {
  const Instruction wait(op);
  if (!wait.Is(Family::kAsyncWait) || op->getName().stripDialect() != "comm.wait_async_event")
    return false;
  const Instruction awaited(wait["event"].getDefiningOp());
  return RunsOnDma(awaited, TargetOf(op)) && awaited["session"] == copy["session"] &&
         awaited.op()->getBlock() == copy.op()->getBlock() &&
         !awaited.op()->isBeforeInBlock(copy.op());
}

// Whether it may touch the copy's memory, or let another core or function do so.
bool NeedsCopy(Operation* op, const Instruction& copy, CoreView& core) {
  if (isa<func::CallOp, SyncAllOp, SyncSetOp, SetCrossBlockOp, SetIntraBlockOp>(op)) return true;
  const Instruction other(op);
  if (!other) return false;
  if (other.Is(Family::kNotify) || other.Is(Family::kFifoPush) || other.Is(Family::kFifoFree))
    return true;
  Places& places = core.places();
  const auto meets = [&](Value own, Value handle) {
    return llvm::any_of(places.Of(own), [&](int earlier) {
      return llvm::any_of(places.Of(handle), [&](int later) {
        return places.Overlap(earlier, later, copy.op()->getBlock(), 0);
      });
    });
  };
  // The wait works in the session's scratch, so it must come before another use of that memory.
  const Value scratch = SessionScratch(copy);
  const bool is_outside = scratch && SessionScratch(other) != scratch;
  return llvm::any_of(EffectsOf(other, TargetOf(op)).uses, [&](const MemoryUse& use) {
    return use.handle &&
           (meets(copy["dst"], use.handle) || (use.writes && meets(copy["src"], use.handle)) ||
            (is_outside && meets(scratch, use.handle)));
  });
}

void AwaitCopy(const Instruction& copy, CoreView& core) {
  const auto needs = [&](Operation* op) { return NeedsCopy(op, copy, core); };
  Operation* next = copy.op()->getNextNode();
  for (; next != nullptr && !next->hasTrait<mlir::OpTrait::IsTerminator>();
       next = next->getNextNode()) {
    if (Awaits(next, copy)) return;
    if (needs(next) || llvm::any_of(Descendants(next), needs)) break;
  }
  OpBuilder builder =
      next != nullptr ? OpBuilder(next) : OpBuilder::atBlockEnd(copy.op()->getBlock());
  OperationState state(copy.op()->getLoc(), "pto.comm.wait_async_event");
  state.addOperands({copy.op()->getResult(0), copy["session"]});
  state.addTypes(builder.getI1Type());
  builder.create(state);
}

}  // namespace

void AwaitCopies(CoreView& core) {
  const Arch arch = TargetOf(core.function());
  // From the last on, so that one wait serves those before it too.
  const std::vector<Operation*> ops = core.Ops();
  for (Operation* op : llvm::reverse(ops)) {
    if (const Instruction copy(op); RunsOnDma(copy, arch)) AwaitCopy(copy, core);
  }
}

}  // namespace tileweave::pto
