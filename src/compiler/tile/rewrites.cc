#include "compiler/tile/rewrites.h"

#include "compiler/tile/control.h"

namespace tileweave::tile {
namespace {

void RetypeCast(Operation* op) {
  const Type from = op->getOperand(0).getType(), to = op->getResult(0).getType();
  Value result = op->getOperand(0);
  if (from != to) {
    if (!isa<mlir::arith::IndexCastOp>(op) || from.isIndex() || to.isIndex()) return;
    OpBuilder builder(op);
    result = from.getIntOrFloatBitWidth() < to.getIntOrFloatBitWidth()
                 ? builder.create<mlir::arith::ExtSIOp>(op->getLoc(), to, result).getResult()
                 : builder.create<mlir::arith::TruncIOp>(op->getLoc(), to, result);
  }
  op->getResult(0).replaceAllUsesWith(result);
  op->erase();
}

void DropCarriedTiles(Operation* op) {
  if (llvm::none_of(op->getResults(), IsTile)) return;
  const auto kept = [](auto values) {
    return llvm::to_vector_of<Value>(llvm::make_filter_range(values, std::not_fn(IsTile)));
  };
  const SmallVector<Value> results = kept(op->getResults());
  OperationState state(op->getLoc(), op->getName(), kept(op->getOperands()),
                       ValueRange(results).getTypes(), op->getAttrs());
  for (Region& region : op->getRegions()) {
    Operation* end = region.front().getTerminator();
    end->setOperands(kept(end->getOperands()));
    for (Value argument : region.getArguments()) {
      if (IsTile(argument)) argument.dropAllUses();
    }
    region.front().eraseArguments([](BlockArgument argument) { return IsTile(argument); });
    state.addRegion()->takeBody(region);
  }
  for (auto [old, fresh] : llvm::zip(results, OpBuilder(op).create(state)->getResults()))
    Value(old).replaceAllUsesWith(fresh);
  op->dropAllUses();
  op->erase();
}

}  // namespace

void RemoveDeadOps(Operation* function) {
  for (const std::vector<Operation*> ops = Descendants(function);
       Operation * op : llvm::reverse(ops)) {
    if (mlir::isOpTriviallyDead(op)) op->erase();
  }
}

void Retype(Operation* function, Type from, Type to) {
  const auto change = [&](ValueRange values) {
    for (Value value : values) {
      if (value.getType() == from) value.setType(to);
    }
  };
  change(function->getRegion(0).getArguments());
  for (Operation* op : Descendants(function)) {
    if (auto constant = dyn_cast<mlir::arith::ConstantOp>(op);
        constant && constant.getType() == from) {
      if (auto real = dyn_cast<mlir::FloatAttr>(constant.getValue())) {
        constant.setValueAttr(mlir::FloatAttr::get(to, real.getValueAsDouble()));
      } else {
        constant.setValueAttr(mlir::IntegerAttr::get(to, KnownInteger(constant).value_or(0)));
      }
    }
    change(op->getResults());
    for (Region& region : op->getRegions()) change(region.getArguments());
    if (isa<mlir::arith::IndexCastOp, mlir::arith::ExtFOp, mlir::arith::TruncFOp>(op))
      RetypeCast(op);
  }
}

void EraseTileOps(Operation* function) {
  const auto is_ours = [](Operation* op) { return isa<TileDialect>(op->getDialect()); };
  std::vector<Operation*> ours;
  for (Operation* op : Descendants(function)) {
    if (is_ours(op) && !is_ours(op->getParentOp())) ours.push_back(op);
  }
  for (Operation* op : ours) op->dropAllReferences();
  for (const std::vector<Operation*> ops = Descendants(function);
       Operation * op : llvm::reverse(ops)) {
    if (IsControl(op)) DropCarriedTiles(op);
  }
  for (Operation* op : ours) op->erase();
}

}  // namespace tileweave::tile
