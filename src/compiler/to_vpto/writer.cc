#include "compiler/to_vpto/writer.h"

#include <numeric>

#include "compiler/ir/constants.h"

namespace tileweave::pto {
namespace {

int64_t MultipleWithin(Value value, int depth) {
  const auto of = [&](Value other) { return depth == 0 ? 1 : MultipleWithin(other, depth - 1); };
  if (const auto constant = ConstantOf(value))
    return std::gcd(*constant % kRegisterBytes, kRegisterBytes);
  Operation* op = value.getDefiningOp();
  if (op == nullptr) {
    Operation* owner = value.getParentBlock()->getParentOp();
    auto loop = dyn_cast<scf::ForOp>(owner);
    if (loop && value == loop.getInductionVar())
      return std::min(of(loop.getLowerBound()), of(loop.getStep()));
    return isa<func::FuncOp>(owner) && !IsScalar(value.getType()) ? kBlockBytes : 1;
  }
  if (isa<TileAddressOp>(op))
    return op->getOperand(0).getDefiningOp<AllocTileOp>() ? kBlockBytes : 1;
  if (isa<arith::IndexCastOp, arith::IndexCastUIOp, arith::ExtSIOp, arith::ExtUIOp, CastPtrOp>(op))
    return of(op->getOperand(0));
  if (!isa<arith::MulIOp, arith::AddIOp, arith::SubIOp, AddPtrOp>(op)) return 1;
  const int64_t a = of(op->getOperand(0)),
                b = of(op->getOperand(1)) *
                    (isa<AddPtrOp>(op) ? Bytes(ElementOf(value.getType())) : 1);
  return isa<arith::MulIOp>(op) ? std::min(a * b, kRegisterBytes) : std::min(a, b);
}

}  // namespace

int64_t KnownMultiple(Value value) { return MultipleWithin(value, 12); }

Operation* Writer::Op(StringRef name, ValueRange operands, mlir::TypeRange results, Attrs attrs,
                      ArrayRef<StringRef> clauses) {
  OperationState state(location, "pto." + name.str(), operands, results);
  for (const auto& [key, word] : attrs) {
    if (!word.empty()) state.addAttribute(key, getStringAttr(word));
  }
  if (!clauses.empty()) state.addAttribute(kClausesAttr, getStrArrayAttr(clauses));
  return create(state);
}

Value Writer::One(StringRef name, ValueRange operands, Type result, Attrs attrs) {
  return Op(name, operands, result ? result : operands[0].getType(), attrs)->getResult(0);
}

Value Writer::Int(int64_t value, Type type) {
  return create<arith::ConstantOp>(location, getIntegerAttr(type ? type : getIndexType(), value));
}

Value Writer::Number(double value, Type element) {
  if (isa<mlir::FloatType>(element))
    return create<arith::ConstantOp>(location, getFloatAttr(element, value));
  return Int(EncodeElement(value, ElementOf(element)),
             getIntegerType(element.getIntOrFloatBitWidth()));
}

Value Writer::Cast(Value integer, Type type) {
  const Type from = integer.getType();
  if (from == type) return integer;
  if (!from.isSignlessIntOrIndex()) {
    const Type plain = getIntegerType(from.getIntOrFloatBitWidth());
    return Cast(create<mlir::UnrealizedConversionCastOp>(location, plain, integer).getResult(0),
                type);
  }
  if (from.isIndex() || type.isIndex())
    return createOrFold<arith::IndexCastOp>(location, type, integer);
  return from.getIntOrFloatBitWidth() < type.getIntOrFloatBitWidth()
             ? createOrFold<arith::ExtSIOp>(location, type, integer)
             : createOrFold<arith::TruncIOp>(location, type, integer);
}

Value Writer::ScalarFor(Value scalar, Type vector) {
  const Type element = ElementType(vector), own = scalar.getType();
  if (own == element && !own.isIntOrIndex()) return scalar;
  const unsigned bits = element.getIntOrFloatBitWidth();
  if (own.isIntOrIndex())
    return element.isInteger()
               ? Cast(scalar, getIntegerType(bits))
               : createOrFold<arith::SIToFPOp>(location, element, Cast(scalar, getI64Type()));
  if (element.isInteger())
    return createOrFold<arith::FPToSIOp>(location, getIntegerType(bits), scalar);
  if (own.getIntOrFloatBitWidth() < 32)
    scalar = createOrFold<arith::ExtFOp>(location, getF32Type(), scalar);
  return scalar.getType() == element ? scalar
                                     : createOrFold<arith::TruncFOp>(location, element, scalar);
}

Value Writer::Moved(Value pointer, Value elements) {
  return ConstantOf(elements) == 0
             ? pointer
             : create<AddPtrOp>(location, pointer.getType(), pointer, elements);
}

Value Writer::PointerTo(Value address, Type element) {
  return create<CastPtrOp>(location, PointerType::get(getContext(), element, Space::kVec),
                           Wide(address));
}

RegisterType Writer::Integers(int64_t width, bool is_signed) {
  return VectorOf(getIntegerType(8 * width, is_signed));
}

Value Writer::As(Value value, Type type) {
  if (const RegisterOp source(value.getDefiningOp()); source && source.work() == Work::kBitcast)
    value = source["x"];
  return value.getType() == type
             ? value
             : One(cast<RegisterType>(type).IsMask() ? "pbitcast" : "vbitcast", value, type);
}

Value Writer::Splat(double value, RegisterType type) {
  return One("vbr", Number(value, type.getElementType()), type);
}

Value Writer::Iota(int64_t width, int64_t first) {
  return As(
      One("vci", Int(first, getIntegerType(8 * width)), Integers(width, true), {{"order", "ASC"}}),
      Integers(width));
}

Value Writer::With(StringRef name, Value vector, int64_t constant) {
  const auto type = cast<RegisterType>(vector.getType());
  const Value other = !name.ends_with("s")      ? Splat(constant, type)
                      : name.starts_with("vsh") ? Int(constant, getI16Type())
                                                : Number(constant, type.getElementType());
  return One(name, {vector, other, All(type.getWidth())});
}

Value Writer::All(int64_t width) { return First(width, Int(kRegisterBytes)); }

Value Writer::First(int64_t width, Value count) {
  const RegisterType type = MaskOf(getContext(), width);
  if (ConstantOf(count) >= type.getLanes())
    return One(fmt::format("pset_b{}", 8 * width), {}, type, {{"pattern", "PAT_ALL"}});
  const Value lanes = Cast(
      Do<arith::MinSIOp>(Do<arith::MaxSIOp>(count, Int(0)), Int(type.getLanes())), getI32Type());
  return Op(fmt::format("plt_b{}", 8 * width), lanes, {type, getI32Type()})->getResult(0);
}

Value Writer::Between(int64_t width, int64_t begin, int64_t end) {
  const Value upper = First(width, Int(end));
  return begin <= 0 ? upper : One("pnot", {First(width, Int(begin)), upper});
}

Value Writer::Widened(Value integers, int half) {
  const bool is_signed = !IsUnsigned(ElementOf(integers.getType()));
  return One(is_signed ? "vsunpack" : "vzunpack", {integers, Int(half)},
             Integers(2 * WidthOf(integers), is_signed));
}

Value Writer::Narrowed(Value low, Value high) {
  const int64_t width = WidthOf(low);
  const auto half = [&](Value whole, StringRef part) {
    return One("vpack", As(whole, Integers(width)), Integers(width / 2), {{"part", part}});
  };
  const Value lower = half(low, "LOWER");
  return high ? One("vor", {lower, half(high, "HIGHER"), All(width / 2)}) : lower;
}

Value Writer::Load(Value pointer, RegisterType type) {
  if (KnownMultiple(pointer) >= kBlockBytes) return One("vlds", {pointer, Int(0)}, type);
  const Type state = AlignType::get(getContext());
  return Op("vldus", {pointer, One("vldas", pointer, state)}, {type, state})->getResult(0);
}

void Writer::Store(Value vector, Value pointer, Value mask) {
  const int64_t width = WidthOf(vector);
  if (KnownMultiple(pointer) >= kBlockBytes)
    return (void)Op("vsts", {vector, pointer, Int(0), mask});
  if (width > 1) return (void)Op("vscatter", {vector, pointer, Iota(width), mask});
  // It takes every second byte.
  for (const int half : {0, 1}) {
    Op("vscatter",
       {As(Widened(As(vector, Integers(1)), half), vector.getType()), pointer, Iota(2, 128 * half),
        One("punpack", mask, MaskOf(getContext(), 2), {{"part", half == 0 ? "LOWER" : "HIGHER"}})});
  }
}

SmallVector<Value> Writer::Loop(Value end, int64_t step, ValueRange first, Body body) {
  if (const auto count = ConstantOf(end); count && *count > 0 && *count <= step)
    return body(Int(0), first);
  const Value begin = Int(0), stride = Int(step);
  auto loop = create<scf::ForOp>(location, begin, end, stride, first,
                                 [](OpBuilder&, Location, Value, ValueRange) {});
  const InsertionGuard guard(*this);
  setInsertionPointToStart(loop.getBody());
  const SmallVector<Value> next = body(loop.getInductionVar(), loop.getRegionIterArgs());
  create<scf::YieldOp>(location, next);
  return loop.getResults();
}

}  // namespace tileweave::pto
