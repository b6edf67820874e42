#include "compiler/tile/control.h"

namespace tileweave::tile {
namespace {

// The bounds of a `for` come before what it carries, and so does its counter.
unsigned FirstStart(Operation* loop) { return isa<scf::ForOp>(loop) ? 3 : 0; }
unsigned FirstArgument(Operation* loop) { return isa<scf::ForOp>(loop) ? 1 : 0; }

}  // namespace

Block& BodyOf(Operation* loop) { return loop->getRegions().back().front(); }

Variable Variable::Holding(Value value) {
  if (auto result = dyn_cast<mlir::OpResult>(value))
    return IsControl(result.getOwner()) ? Variable{result.getOwner(), result.getResultNumber()}
                                        : Variable{};
  const auto argument = cast<BlockArgument>(value);
  Operation* op = argument.getOwner()->getParentOp();
  if (!IsLoop(op) || argument.getArgNumber() < FirstArgument(op)) return {};
  return {op, argument.getArgNumber() - FirstArgument(op)};
}

Variable Variable::Taking(mlir::OpOperand& use) {
  Operation* op = use.getOwner();
  if (isa<scf::YieldOp>(op)) return {op->getParentOp(), use.getOperandNumber()};
  if (!IsLoop(op) || use.getOperandNumber() < FirstStart(op)) return {};
  return {op, use.getOperandNumber() - FirstStart(op)};
}

std::vector<Variable> Variable::TilesOf(Operation* op) {
  std::vector<Variable> found;
  for (const Value result : op->getResults()) {
    if (IsTile(result)) found.push_back(Holding(result));
  }
  return found;
}

Value Variable::start() const {
  return IsLoop(op) ? op->getOperand(FirstStart(op) + index) : Value();
}

Value Variable::argument() const {
  return IsLoop(op) ? BodyOf(op).getArgument(FirstArgument(op) + index) : Value();
}

SmallVector<Value, 2> Variable::ends() const {
  SmallVector<Value, 2> values;
  for (Region& region : op->getRegions().take_back(IsLoop(op) ? 1 : 2))
    values.push_back(region.front().getTerminator()->getOperand(index));
  return values;
}

Value SizedOf(Value carried) {
  return carried.use_empty() ? Value() : carried.user_begin()->getResult(0);
}

bool RepeatsFor(Operation* op, Value value) {
  for (; op->getParentRegion() != value.getParentRegion(); op = op->getParentOp()) {
    if (IsLoop(op->getParentOp())) return true;
  }
  return false;
}

bool AreAlternatives(Operation* a, Operation* b) {
  for (; a->getParentOp() != nullptr; a = a->getParentOp()) {
    if (a->getParentOp()->isProperAncestor(b))
      return isa<scf::IfOp>(a->getParentOp()) &&
             !a->getParentRegion()->isAncestor(b->getParentRegion());
  }
  return false;
}

}  // namespace tileweave::tile
