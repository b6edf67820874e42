// Passes the parts of logical vectors through loops, branches and calls.
#include "compiler/to_vpto/vmi.h"

#include "compiler/to_vpto/to_vpto.h"

namespace tileweave::pto {
namespace {

bool IsLogical(Type type) {
  return isa<RegisterType>(type) && cast<RegisterType>(type).getLogical();
}

SmallVector<Type> Expanded(mlir::TypeRange types) {
  SmallVector<Type> all;
  for (const Type type : types) {
    const auto vector = dyn_cast<RegisterType>(type);
    IsLogical(type) ? all.append(CountParts(vector), PartType(vector)) : all.push_back(type);
  }
  return all;
}

// The new arguments follow the old one, which stays until nothing uses it.
void ExpandArguments(Block& block, DenseMap<Value, Parts>& parts) {
  for (const BlockArgument argument : llvm::to_vector(block.getArguments())) {
    if (!IsLogical(argument.getType())) continue;
    Parts& own = parts[argument];
    for (const Type type : Expanded(argument.getType()))
      own.push_back(
          block.insertArgument(argument.getArgNumber() + 1 + own.size(), type, argument.getLoc()));
  }
}

void Rebuild(Operation* op, DenseMap<Value, Parts>& parts) {
  OpBuilder builder(op);
  if (auto select = dyn_cast<arith::SelectOp>(op)) {
    Parts chosen;
    for (const auto [a, b] :
         llvm::zip(parts.lookup(select.getTrueValue()), parts.lookup(select.getFalseValue())))
      chosen.push_back(builder.create<arith::SelectOp>(op->getLoc(), select.getCondition(), a, b));
    parts[select] = chosen;
    return;
  }
  SmallVector<Value> operands;
  for (const Value operand : op->getOperands())
    IsLogical(operand.getType()) ? llvm::append_range(operands, parts.lookup(operand))
                                 : operands.push_back(operand);
  OperationState state(op->getLoc(), op->getName(), operands, Expanded(op->getResultTypes()),
                       op->getAttrs());
  for (Region& region : op->getRegions()) state.addRegion()->takeBody(region);
  ValueRange results = builder.create(state)->getResults();
  for (Value old : op->getResults()) {
    const size_t count = Expanded(old.getType()).size();
    if (IsLogical(old.getType())) parts[old] = results.take_front(count);
    if (!IsLogical(old.getType())) old.replaceAllUsesWith(results[0]);
    results = results.drop_front(count);
  }
}

}  // namespace

RegisterType PartType(RegisterType logical) {
  MLIRContext* context = logical.getContext();
  if (logical.IsMask()) return MaskOf(context, logical.getWidth() == 0 ? 4 : logical.getWidth());
  const bool is_unsigned = IsUnsigned(logical.LaneElement());
  return VectorOf(is_unsigned ? mlir::IntegerType::get(context, 8 * logical.getWidth(),
                                                       mlir::IntegerType::Unsigned)
                              : logical.getElementType());
}

int64_t CountParts(RegisterType logical) {
  return llvm::divideCeil(logical.getLanes(), PartType(logical).getLanes());
}

void LowerVmi(ModuleOp top) {
  DenseMap<Value, Parts> parts;
  SmallVector<Block*> blocks;
  SmallVector<Operation*> replaced;
  for (Operation* op : Descendants(top)) {
    for (Region& region : op->getRegions()) {
      for (Block& block : region) ExpandArguments(*blocks.emplace_back(&block), parts);
    }
    if (auto function = dyn_cast<func::FuncOp>(op);
        function && (llvm::any_of(function.getArgumentTypes(), IsLogical) ||
                     llvm::any_of(function.getResultTypes(), IsLogical))) {
      function.removeArgAttrsAttr();
      function.removeResAttrsAttr();
      function.setType(function.getFunctionType().clone(Expanded(function.getArgumentTypes()),
                                                        Expanded(function.getResultTypes())));
    }
    if (llvm::none_of(op->getOperandTypes(), IsLogical) &&
        llvm::none_of(op->getResultTypes(), IsLogical))
      continue;
    const RegisterOp own(op);
    own ? VmiLowering(own, parts).Run() : Rebuild(op, parts);
    replaced.push_back(op);
  }
  for (Operation* op : replaced) op->dropAllReferences();
  for (Operation* op : replaced) op->erase();
  for (Block* block : blocks)
    block->eraseArguments([](BlockArgument argument) { return IsLogical(argument.getType()); });
}

}  // namespace tileweave::pto
