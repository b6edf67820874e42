#include "compiler/to_pto/prepare.h"

#include "compiler/tile/doubles.h"
#include "compiler/tile/rewrites.h"
#include "mlir/IR/IRMapping.h"

namespace tileweave::to_pto {
namespace {

// Half of what the cube core has for each factor.
constexpr int64_t kFactorBytes = 32 << 10;

Value Produce(tile::Code& code, StringRef name, const Shape& shape, Type element,
              ValueRange inputs) {
  SmallVector<Value> operands = {shape.rows, shape.cols};
  llvm::append_range(operands, inputs);
  const Type type = mlir::RankedTensorType::get({shape.most_rows, shape.most_cols}, element);
  return code.Make(name, operands, type, {}, name == "tile.map" ? 1 : 0)->getResult(0);
}

Value MakeMap(tile::Code& code, const Shape& shape, Type element, ValueRange inputs,
              llvm::function_ref<Value(ValueRange)> body) {
  const Value map = Produce(code, "tile.map", shape, element, inputs);
  const OpBuilder::InsertionGuard guard(code.builder());
  Block* block = code.builder().createBlock(&map.getDefiningOp()->getRegion(0));
  for (const Value input : inputs) block->addArgument(tile::ElementType(input), code.location());
  code.Make("tile.yield", body(block->getArguments()));
  return map;
}

// Rows `first` on of a window, or along axis 1 its columns.
Value LoadPart(tile::Code& code, tile::WindowOp window, int axis, Value first, const Shape& shape) {
  const Num offset = code(window.getOffset()) +
                     code(axis == 0 ? window.getRowStride() : window.getColStride()) * first;
  const Value part = code.Op("tile.window",
                             {window.getMemory(), offset, shape.rows, shape.cols,
                              window.getRowStride(), window.getColStride()},
                             window.getType());
  return Produce(code, "tile.load", shape, tile::ElementType(part), part);
}

Value CutProduct(tile::Code& code, tile::MatmulOp op, bool roomy) {
  const Shape shape = tile::ShapeOf(op);
  const Type sum = tile::ElementType(op);
  auto right = op.getRhs().getDefiningOp<tile::WindowOp>();
  const auto multiply = [&](Value left, Value first) {
    const Shape own = tile::ShapeOf(left);
    const Value other =
        LoadPart(code, right, 0, first, {own.cols, shape.cols, own.most_cols, shape.most_cols});
    // A packed weight's values are FP32. The two kinds of FP8 are multiplied as they are.
    if (tile::ElementType(other).isF32() && !tile::ElementType(left).isF32())
      left = Produce(code, "tile.convert", own, tile::ElementType(other), left);
    return Produce(code, "tile.matmul", shape, sum, {left, other});
  };
  if (tile::IsTile(op.getLhs())) return multiply(op.getLhs(), code.Index(0));
  const int64_t row_bytes =
      Padded(std::max(shape.most_rows, shape.most_cols)) * Bytes(tile::ElementOf(right));
  const int64_t step =
      roomy ? 512 : std::clamp<int64_t>(kFactorBytes / row_bytes / 32 * 32, 32, 256);
  const Value zeros =
      MakeMap(code, shape, sum, {}, [&](ValueRange) { return code.Constant(sum, 0); });
  const auto trip = [&](Num k, ValueRange carried) -> tile::Code::Values {
    const Value total = Produce(code, "tile.sized", shape, sum, carried);
    const Shape part = {shape.rows, (code(right.getRows()) - k).Min(step), shape.most_rows, step};
    const Value product =
        multiply(LoadPart(code, op.getLhs().getDefiningOp<tile::WindowOp>(), 1, k, part), k);
    return {MakeMap(code, shape, sum, {total, product},
                    [&](ValueRange x) { return code(x[0]) + x[1]; })};
  };
  return Produce(code, "tile.sized", shape, sum,
                 code.For(code.Index(0), right.getRows(), code.Index(step), zeros, trip));
}

// Gives the argument that stands for the op's result.
BlockArgument Derive(tile::Code& code, FuncOp function, Operation* op) {
  Block& entry = function.front();
  unsigned position = entry.getNumArguments();
  while (!entry.getArgument(position - 1).getType().isIntOrIndexOrFloat()) --position;
  const Type type = op->getResult(0).getType();
  const BlockArgument argument = entry.insertArgument(
      position, type.isF64() ? type : code.builder().getIndexType(), function.getLoc());
  code.MoveBefore(op);
  op->replaceAllUsesWith(ValueRange{type.isInteger(1) ? code(argument).Is("ne", 0)
                                                      : code(argument).As("index_cast", type)});
  return argument;
}

// The scalar unit has no such functions, so the vector unit computes them.
void RemoveScalarMath(FuncOp function) {
  tile::Code code(function);
  for (Operation* op : Descendants(function)) {
    if (op->getName().getDialectNamespace() != "math" || isa<tile::MapOp>(op->getParentOp()))
      continue;
    code.MoveBefore(op);
    const Num x = code(op->getOperand(0));
    const auto body = [&](ValueRange) { return code.builder().clone(*op)->getResult(0); };
    op->replaceAllUsesWith(ValueRange{
        op->getName().stripDialect() == "absf"
            ? (x.Bits() & INT32_MAX).Real()
            : code.Op("tile.item",
                      MakeMap(code, {code.Index(1), code.Index(1)}, x.getType(), {}, body),
                      x.getType())});
    op->erase();
  }
}

}  // namespace

void CutProducts(FuncOp function, bool roomy) {
  tile::Code code(function);
  for (tile::PanelsOp op : All<tile::PanelsOp>(function)) {
    if (!roomy)
      RefuseAt(
          op.getLoc(),
          "a PackedWeight is laid out for a CPU. Pass its values, or MX codes with their scales");
    code.MoveBefore(op);
    const Type type = tile::WindowType::get(op.getContext(), code.builder().getF32Type());
    op.replaceAllUsesWith(code.Op("tile.window",
                                  {op.getMemory(), code(op.getOffset()) + op.getFirst(),
                                   op.getDepth(), op.getCols(), op.getWidth(), code.Index(1)},
                                  type));
    op.erase();
  }
  for (tile::MatmulOp op : All<tile::MatmulOp>(function)) {
    if (tile::IsTile(op->getOperand(3))) continue;
    code.MoveBefore(op);
    op.replaceAllUsesWith(CutProduct(code, op, roomy));
    op.erase();
  }
}

void RemoveDoubles(FuncOp function, Additions& additions) {
  tile::Doubles doubles(function);
  tile::Code code(function);
  llvm::StringMap<Value> known;
  std::vector<std::pair<BlockArgument, std::string>> candidates;
  for (Operation* op : doubles.delicate()) {
    const tile::Doubles::Origin origin = doubles.OriginOf(op->getResult(0));
    if (origin.is_carried && isa<mlir::arith::SubFOp>(op)) {
      throw Refusal{
          op->getLoc(),
          fmt::format("an NPU has no doubles, and this difference could lose all digits of {} in "
                      "FP32. Compute it outside the kernel, and pass it",
                      SourceName(function.front().getArgument(*origin.arguments.begin())))};
    }
    if (origin.recipe.empty() || llvm::none_of(function.getArgumentTypes(), [](Type type) {
          return type.isIntOrIndexOrFloat();
        }))
      continue;
    BlockArgument argument = Derive(code, function, op);
    if (const auto [first, is_new] = known.try_emplace(origin.recipe, argument); !is_new)
      argument.replaceAllUsesWith(first->second);
    candidates.emplace_back(argument, origin.recipe);
  }
  tile::RemoveDeadOps(function);
  for (auto& [argument, recipe] : candidates) {
    if (argument.use_empty()) {
      function.front().eraseArgument(argument.getArgNumber());
      continue;
    }
    const std::string name = fmt::format("derived{}", additions.derived.size());
    argument.setLoc(Named(name, argument.getLoc()));
    additions.derived.emplace_back(name, recipe);
  }
  tile::Retype(function, code.builder().getF64Type(), code.builder().getF32Type());
  RemoveScalarMath(function);
}

}  // namespace tileweave::to_pto
