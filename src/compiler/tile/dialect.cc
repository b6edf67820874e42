#include "compiler/tile/dialect.h"

#include "llvm/ADT/TypeSwitch.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace tileweave::tile {
namespace {

LogicalResult VerifyBody(Operation* op, ArrayRef<Type> arguments) {
  Block& body = op->getRegion(0).front();
  auto end = body.empty() ? nullptr : dyn_cast<YieldOp>(body.back());
  if (!llvm::equal(body.getArgumentTypes(), arguments) || !end ||
      end.getValue().getType() != ElementType(op->getResult(0)))
    return op->emitOpError("needs a body from the elements of its inputs to one of its result");
  for (Operation& inner : body.without_terminator()) {
    if (!isa<mlir::arith::ArithDialect, mlir::math::MathDialect>(inner.getDialect()))
      return inner.emitOpError("cannot stand in a body, which has only arith and math");
  }
  return success();
}

void ExpectSized(Value carried) {
  if (!IsTile(carried)) return;
  for (Operation* user : carried.getUsers()) {
    Expect(isa<SizedOp, scf::ConditionOp>(user), user,
           "a tile that a loop or a branch has carried must pass through tile.sized");
  }
}

}  // namespace

LogicalResult MapOp::verify() {
  const auto result = getType().getShape();
  for (const Value input : getInputs()) {
    for (const auto [most, wanted] :
         llvm::zip(cast<mlir::ShapedType>(input.getType()).getShape(), result)) {
      if (wanted == 1 && most > 1)
        return emitOpError("has an input that is larger than its result");
    }
  }
  return VerifyBody(*this, llvm::map_to_vector(getInputs(), ElementType));
}

LogicalResult ReduceOp::verify() {
  return VerifyBody(*this, {ElementType(getSource()), ElementType(getSource())});
}

LogicalResult ScanOp::verify() {
  return VerifyBody(*this, {ElementType(getSource()), ElementType(getSource())});
}

LogicalResult MatmulOp::verify() {
  if (getScales().empty() || (getScales().size() == 2 && IsTile(getLhs()) && IsTile(getRhs())))
    return success();
  return emitOpError("takes scales for two tiles, or none");
}

void RegisterDialects(mlir::DialectRegistry& registry) {
  registry.insert<TileDialect, mlir::arith::ArithDialect, mlir::math::MathDialect, scf::SCFDialect,
                  mlir::func::FuncDialect>();
}

FuncOp KernelOf(ModuleOp top) {
  std::vector<FuncOp> functions = All<FuncOp>(top);
  Expect(functions.size() == 1 && functions[0].getBody().hasOneBlock(), top,
         "it must have one function, with one block");
  for (Operation* op : Descendants(functions[0])) {
    if (!isa<scf::ForOp, scf::WhileOp, scf::IfOp>(op)) continue;
    llvm::for_each(op->getResults(), ExpectSized);
    for (Region& region : op->getRegions()) llvm::for_each(region.getArguments(), ExpectSized);
    auto loop = dyn_cast<scf::WhileOp>(op);
    Expect(!loop || llvm::equal(loop.getConditionOp().getArgs(), loop.getBeforeArguments()), op,
           "its condition must pass on all that it carries");
  }
  return functions[0];
}

Type ElementType(Value value) {
  return llvm::TypeSwitch<Type, Type>(value.getType())
      .Case([](mlir::ShapedType shaped) { return shaped.getElementType(); })
      .Case<MemoryType, WindowType>([](auto holder) { return holder.getElement(); })
      .Default(value.getType());
}

Element ElementOf(Value value) {
  const Type type = ElementType(value);
  if (type.isInteger(1) || type.isUnsignedInteger(8)) return Element::kU8;
  if (type.isInteger(8)) return Element::kI8;
  if (type.isInteger(16)) return Element::kI16;
  if (type.isInteger(32)) return Element::kI32;
  if (type.isIntOrIndex()) return Element::kI64;
  return llvm::TypeSwitch<Type, Element>(type)
      .Case([](mlir::Float16Type) { return Element::kF16; })
      .Case([](mlir::BFloat16Type) { return Element::kBf16; })
      .Case([](mlir::Float32Type) { return Element::kF32; })
      .Case([](mlir::Float64Type) { return Element::kF64; })
      .Case([](mlir::Float8E4M3FNType) { return Element::kE4M3; })
      .Case([](mlir::Float8E5M2Type) { return Element::kE5M2; })
      .Case([](HiFloat8Type) { return Element::kHiF8; })
      .Case([](E8M0Type) { return Element::kE8M0; })
      .Case([](E2M1PairType) { return Element::kE2M1Pair; })
      .Default(Element::kOther);
}

Shape ShapeOf(Value tile) {
  Operation* maker = tile.getDefiningOp();
  const ArrayRef<int64_t> most = cast<mlir::ShapedType>(tile.getType()).getShape();
  return {maker->getOperand(0), maker->getOperand(1), most[0], most[1]};
}

std::optional<int64_t> KnownInteger(Value value) {
  auto constant = value.getDefiningOp<mlir::arith::ConstantOp>();
  const auto integer = constant ? dyn_cast<mlir::IntegerAttr>(constant.getValue()) : nullptr;
  return integer ? std::optional(integer.getValue().getSExtValue()) : std::nullopt;
}

Value MemoryOf(Value window) {
  while (llvm::isa_and_nonnull<WindowOp, PanelsOp, PeerOp>(window.getDefiningOp()))
    window = window.getDefiningOp()->getOperand(0);
  return window;
}

Value WrittenWindow(Operation* op) {
  return isa<StoreOp, SetOp, PutOp, ScatterOp, AtomicOp>(op) ? op->getOperand(1) : Value();
}

DenseSet<Value> WrittenMemories(Operation* function) {
  DenseSet<Value> written;
  for (Operation* op : Descendants(function)) {
    if (const Value window = WrittenWindow(op)) written.insert(MemoryOf(window));
  }
  return written;
}

}  // namespace tileweave::tile
