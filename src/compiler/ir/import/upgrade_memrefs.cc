#include "compiler/ir/import/upgrade_memrefs.h"

#include "compiler/ir/instruction.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/rules.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace tileweave::pto {
namespace {

namespace memref = mlir::memref;
using mlir::MemRefType;

Space MemrefSpace(MemRefType type) {
  if (!IsChoice(type.getMemorySpace(), "address_space")) return Space::kGlobal;
  const auto space = static_cast<Space>(cast<ChoiceAttr>(type.getMemorySpace()).getIndex());
  return space == Space::kUnspecified ? Space::kGlobal : space;
}

// A tile with the layout that is usual in its space, or a pointer.
Type Upgraded(Operation* op, Type any) {
  const auto type = dyn_cast<MemRefType>(any);
  if (!type) return any;
  const Space space = MemrefSpace(type);
  const Type element = type.getElementType();
  Expect(IsScalar(element) && ElementOf(element) != Element::kOther, op,
         "the elements of {} are not supported", type);
  if (space == Space::kGlobal) return PointerType::get(type.getContext(), element, space);
  const int64_t count = ElementCount(type.getShape());
  Expect(type.getRank() > 0 && count > 0 && count <= 1 << 24, op,
         "{} stands for a tile, so it must have constant extents that fit one", type);
  TileFormat format = {
      .space = space, .rows = count / type.getShape().back(), .cols = type.getShape().back()};
  if (space == Space::kMat || space == Space::kAcc || (space == Space::kVec && format.cols == 1))
    format.outer = Order::kColMajor;
  if (space == Space::kMat || space == Space::kAcc || space == Space::kLeft)
    format.inner = Order::kRowMajor;
  if (space == Space::kRight) format.inner = Order::kColMajor;
  if (space == Space::kAcc) format.fractal = 1024;
  return TileType::get(type.getContext(), format, element);
}

bool WantsView(mlir::OpOperand& use) {
  const Instruction op(use.getOwner());
  if (!op)
    return isa<memref::SubViewOp, memref::CastOp, PartitionOp, ViewDimOp, ViewStrideOp>(
        use.getOwner());
  return op.family() != Family::kScalarLoad && op.family() != Family::kScalarStore &&
         op.family() != Family::kSetup && op.family() != Family::kFifoOpen &&
         op.family() != Family::kSyncAll && !op.op()->getName().stripDialect().ends_with("session");
}

SmallVector<Value> Indices(OpBuilder& builder, Location at, ArrayRef<mlir::OpFoldResult> values) {
  return mlir::getValueOrCreateConstantIndexOp(builder, at, values);
}

void UpgradeArgument(func::FuncOp function, BlockArgument argument) {
  const auto type = cast<MemRefType>(argument.getType());
  argument.setType(Upgraded(function, type));
  if (MemrefSpace(type) != Space::kGlobal || llvm::none_of(argument.getUses(), WantsView)) return;
  SmallVector<int64_t> strides;
  int64_t offset = 0;
  Expect(type.hasStaticShape() && type.getRank() >= 1 && type.getRank() <= 5 &&
             succeeded(mlir::getStridesAndOffset(type, strides, offset)) && offset == 0 &&
             !llvm::is_contained(strides, kDynamic),
         function,
         "{} is used as a view, so it must have 1 to 5 constant extents and strides; otherwise "
         "pass a pointer to pto.make_tensor_view",
         type);
  auto builder = OpBuilder::atBlockBegin(argument.getOwner());
  const auto constants = [&](ArrayRef<int64_t> values) {
    return Indices(builder, argument.getLoc(),
                   mlir::getAsIndexOpFoldResult(type.getContext(), values));
  };
  const SmallVector<Value> shape = constants(type.getShape()), steps = constants(strides);
  auto view = builder.create<MakeViewOp>(
      argument.getLoc(), WindowType::get(type.getContext(), type.getShape(), type.getElementType()),
      argument, shape, steps, nullptr);
  argument.replaceUsesWithIf(view, WantsView);
}

// The handle that takes the place of the result of `op`, whose operands have been upgraded.
Value UpgradeResult(Operation* op) {
  OpBuilder builder(op);
  const Location at = op->getLoc();
  const auto type = cast<MemRefType>(op->getResult(0).getType());
  const bool global = MemrefSpace(type) == Space::kGlobal;
  const Type upgraded = Upgraded(op, type);
  if (isa<memref::AllocOp, memref::AllocaOp>(op) && !global)
    return builder.create<AllocTileOp>(at, upgraded, nullptr, nullptr, nullptr);
  if (isa<memref::CastOp>(op)) return op->getOperand(0);
  Expect(isa<memref::SubViewOp, memref::ReinterpretCastOp>(op) && type.getRank() >= 1 &&
             type.getRank() <= 5,
         op, "this op is not supported in a kernel");
  auto window = cast<mlir::OffsetSizeAndStrideOpInterface>(op);
  const Value source = op->getOperand(0);
  const Type view = WindowType::get(op->getContext(), type.getShape(), type.getElementType());
  const SmallVector<Value> offsets = Indices(builder, at, window.getMixedOffsets());
  if (isa<memref::ReinterpretCastOp>(op)) {
    Expect(isa<PointerType>(source.getType()), op,
           "the source must be an argument in global memory");
    const Value start = builder.create<AddPtrOp>(at, source.getType(), source, offsets[0]);
    const SmallVector<Value> shape = Indices(builder, at, window.getMixedSizes()),
                             strides = Indices(builder, at, window.getMixedStrides());
    return builder.create<MakeViewOp>(at, view, start, shape, strides,
                                      op->getAttrOfType<ChoiceAttr>("layout"));
  }
  Expect(window.hasUnitStride(), op, "a window must have strides of 1");
  if (global)
    return builder.create<PartitionOp>(at, view, source, offsets,
                                       Indices(builder, at, window.getMixedSizes()));
  return builder.create<SubviewOp>(at, upgraded, source, offsets, nullptr, nullptr,
                                   builder.getI64ArrayAttr(type.getShape()));
}

}  // namespace

void UpgradeMemrefs(ModuleOp top) {
  const auto is_memref = [](Type type) { return isa<MemRefType>(type); };
  std::vector<Operation*> ops;
  for (Operation* op : Descendants(top)) {
    auto signature =
        isa<func::FuncOp>(op) ? op->getAttrOfType<mlir::TypeAttr>("function_type") : nullptr;
    const auto inputs = signature ? dyn_cast<mlir::FunctionType>(signature.getValue()) : nullptr;
    if (op->getName().getDialectNamespace() != "memref" &&
        !(inputs && llvm::any_of(inputs.getInputs(), is_memref)))
      continue;
    Expect(succeeded(op->getName().verifyInvariants(op)), op, "it is malformed");
    ops.push_back(op);
  }
  for (Operation* op : ops) {
    if (auto function = dyn_cast<func::FuncOp>(op)) {
      const auto inputs = llvm::map_to_vector(function.getArgumentTypes(),
                                              [&](Type type) { return Upgraded(op, type); });
      function.setType(function.getFunctionType().clone(inputs, function.getResultTypes()));
      for (const BlockArgument argument : function.getBody().getArguments()) {
        if (is_memref(argument.getType())) UpgradeArgument(function, argument);
      }
      continue;
    }
    if (!isa<memref::DeallocOp>(op)) {
      Expect(op->getNumResults() == 1 && is_memref(op->getResult(0).getType()), op,
             "this op is not supported in a kernel");
      const Value handle = UpgradeResult(op);
      Expect(handle != op->getResult(0), op, "it uses its own result");
      op->getResult(0).replaceAllUsesWith(handle);
    }
    op->erase();
  }
}

}  // namespace tileweave::pto
