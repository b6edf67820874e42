#include "compiler/tile/code.h"

#include "mlir/IR/TypeUtilities.h"

namespace tileweave::tile {
namespace {

Type WithElement(Type type, Type element) {
  auto shaped = dyn_cast<mlir::ShapedType>(type);
  return shaped ? shaped.clone(element) : element;
}

}  // namespace

bool Num::IsReal() const {
  return llvm::isa<mlir::FloatType>(mlir::getElementTypeOrSelf(getType()));
}

Num Num::Like(Term term) const {
  return term.value ? Num(*code_, term.value) : code_->Constant(getType(), term.constant);
}

Num Num::With(StringRef real, StringRef integer, Term other) const {
  return code_->Op("arith." + (IsReal() ? real : integer).str(), {*this, Like(other)}, getType());
}

Num Num::Call(StringRef op) const { return code_->Op(op, {*this}, getType()); }

Num Num::As(StringRef op, Type element) const {
  const Type type = WithElement(getType(), element);
  return type == getType() ? *this : code_->Op("arith." + op.str(), {*this}, type);
}

Num Num::Bits() const { return As("bitcast", code_->builder().getI32Type()); }
Num Num::Real() const { return As("bitcast", code_->builder().getF32Type()); }

Num Num::Is(StringRef predicate, Term other) const {
  // NOLINTBEGIN(bugprone-unchecked-optional-access)
  const auto number = IsReal()
                          ? static_cast<int64_t>(*mlir::arith::symbolizeCmpFPredicate(predicate))
                          : static_cast<int64_t>(*mlir::arith::symbolizeCmpIPredicate(predicate));
  // NOLINTEND(bugprone-unchecked-optional-access)
  OpBuilder& builder = code_->builder();
  return code_->Op(IsReal() ? "arith.cmpf" : "arith.cmpi", {*this, Like(other)},
                   WithElement(getType(), builder.getI1Type()),
                   {{"predicate", builder.getI64IntegerAttr(number)}});
}

Num Num::Choose(Term yes, Term no) const {
  const Num model(*code_, yes.value ? yes.value : no.value);
  return code_->Op("arith.select", {*this, model.Like(yes), model.Like(no)}, model.getType());
}

void Code::MoveBefore(Operation* op) {
  builder_.setInsertionPoint(op);
  if (const mlir::FileLineColLoc position = Position(op->getLoc())) location_ = position;
}

Operation* Code::Make(StringRef name, ValueRange operands, mlir::TypeRange results,
                      Attributes attributes, int regions) {
  builder_.getContext()->getOrLoadDialect(name.split('.').first);
  OperationState state(location_, name, operands, results);
  for (const auto& [key, value] : attributes) {
    if (value) state.addAttribute(key, value);
  }
  for (int i = 0; i < regions; ++i) state.addRegion();
  return builder_.create(state);
}

Num Code::Folded(Operation* op) {
  SmallVector<mlir::OpFoldResult, 1> results;
  if (!folds_ || failed(op->fold(results)) || results.empty()) return {*this, op->getResult(0)};
  const auto value = dyn_cast<Value>(results[0]);
  if (!value && !isa<mlir::IntegerAttr, mlir::FloatAttr>(cast<Attribute>(results[0])))
    return {*this, op->getResult(0)};
  op->erase();
  return value ? Num(*this, value) : Constant(cast<mlir::TypedAttr>(cast<Attribute>(results[0])));
}

Num Code::Constant(mlir::TypedAttr value) {
  Block* entry = builder_.getInsertionBlock();
  while (!entry->getParentOp()->hasTrait<mlir::OpTrait::IsIsolatedFromAbove>())
    entry = entry->getParentOp()->getBlock();
  Value& known = constants_[{entry, value}];
  if (!known)
    known = OpBuilder::atBlockBegin(entry).create<mlir::arith::ConstantOp>(location_, value);
  return {*this, known};
}

Num Code::Constant(Type type, double value) {
  const Type element = mlir::getElementTypeOrSelf(type);
  const mlir::TypedAttr scalar =
      element.isIntOrIndex()
          ? mlir::TypedAttr(builder_.getIntegerAttr(element, static_cast<int64_t>(value)))
          : builder_.getFloatAttr(element, value);
  if (element == type) return Constant(scalar);
  return Constant(cast<mlir::TypedAttr>(
      mlir::DenseElementsAttr::get(cast<mlir::ShapedType>(type), Attribute(scalar))));
}

Code::Values Code::For(Value first, Value end, Value step, ValueRange starts,
                       llvm::function_ref<Values(Num, ValueRange)> body) {
  auto loop = builder_.create<scf::ForOp>(location_, first, end, step, starts,
                                          [](OpBuilder&, Location, Value, ValueRange) {});
  const OpBuilder::InsertionGuard guard(builder_);
  builder_.setInsertionPointToEnd(loop.getBody());
  const Values ends = body({*this, loop.getInductionVar()}, loop.getRegionIterArgs());
  Make("scf.yield", ends);
  return loop.getResults();
}

void Code::For(Value end, llvm::function_ref<void(Num)> body) {
  For(Index(0), end, Index(1), {},
      [&](Num counter, ValueRange) { return body(counter), Values(); });
}

Code::Values Code::If(Value condition, mlir::TypeRange results, llvm::function_ref<Values()> then,
                      llvm::function_ref<Values()> otherwise) {
  Operation* branch = Make("scf.if", condition, results, {}, 2);
  const OpBuilder::InsertionGuard guard(builder_);
  for (const auto& [region, arm] : llvm::zip(branch->getRegions(), std::array{then, otherwise})) {
    if (!arm) continue;
    builder_.createBlock(&region);
    const Values ends = arm();
    Make("scf.yield", ends);
  }
  return branch->getResults();
}

void Code::If(Value condition, llvm::function_ref<void()> then,
              llvm::function_ref<void()> otherwise) {
  const auto second = [&] { return otherwise(), Values(); };
  If(
      condition, {}, [&] { return then(), Values(); },
      otherwise ? llvm::function_ref<Values()>(second) : nullptr);
}

}  // namespace tileweave::tile
