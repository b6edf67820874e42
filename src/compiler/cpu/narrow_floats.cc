#include "compiler/cpu/narrow_floats.h"

#include "base/float_layout.h"
#include "base/hifloat8.h"
#include "llvm/IR/Module.h"

namespace tileweave::pto {
namespace {

namespace hifloat8 = internal::hifloat8;

template <typename T, size_t kSize>
Ssa LookUp(CodeBuilder& b, StringRef name, const std::array<T, kSize>& values, Ssa indices) {
  llvm::Constant* data = llvm::ConstantDataArray::get(b.getContext(), values);
  llvm::Module& module = *b.GetInsertBlock()->getModule();
  auto* table = cast<llvm::GlobalVariable>(module.getOrInsertGlobal(name, data->getType()));
  table->setInitializer(data);
  table->setConstant(true);
  table->setLinkage(llvm::GlobalValue::PrivateLinkage);
  llvm::Type* type = data->getType()->getArrayElementType();
  return b.CreateMaskedGather(indices->getType()->getWithNewType(type),
                              b.CreateGEP(type, table, indices), llvm::Align(sizeof(T)));
}

Ssa EncodeHiFloat8(CodeBuilder& b, Ssa magnitude, Ssa sign, Ssa is_nan) {
  const auto constant = [&](int32_t value) {
    return llvm::ConstantInt::get(sign->getType(), value);
  };
  Ssa key = b.CreateLShr(magnitude, hifloat8::kKeyShift);
  key = Apply(b, "max", Element::kI32, {key, constant(hifloat8::kFirstKey)});
  key = Apply(b, "min", Element::kI32, {key, constant(hifloat8::kLastKey)});
  const Ssa code = LookUp(b, "hifloat8.codes", hifloat8::kCodes,
                          b.CreateSub(key, constant(hifloat8::kFirstKey)));
  return b.CreateSelect(is_nan, constant(hifloat8::kNan),
                        b.CreateSelect(b.CreateIsNull(code), code, b.CreateOr(code, sign)));
}

}  // namespace

bool IsNarrowFloat(Element element) { return ElementIn(element, "e4m3 e5m2 hif8 e2m1x2"); }

// A code's fields, moved to the places of FP16's, give its value but for a power of two.
Ssa DecodeLanes(CodeBuilder& b, Ssa codes, Element element) {
  if (element == Element::kHiF8)
    return LookUp(b, "hifloat8.values", hifloat8::kValues,
                  b.CreateZExt(codes, LanesType(b, Element::kI32)));
  const Ssa words = b.CreateZExt(codes, LanesType(b, Element::kI16));
  const auto widened = [&](Ssa bits, double factor) {
    const Ssa value = Widen(b, b.CreateBitCast(bits, LanesType(b, Element::kF16)), Element::kF16);
    return b.CreateFMul(value, llvm::ConstantFP::get(value->getType(), factor));
  };
  if (element == Element::kE5M2) return widened(b.CreateShl(words, 8), 1);
  if (element == Element::kE2M1Pair)
    return widened(b.CreateAnd(b.CreateAShr(b.CreateShl(words, 12), 3), 0x8E00), 0x1p14);
  const Ssa bits = b.CreateAnd(b.CreateAShr(b.CreateShl(words, 8), 1), 0xBF80);
  // Only NaN carries into the exponent's top bit.
  return widened(
      b.CreateOr(bits, b.CreateAnd(b.CreateAdd(bits, llvm::ConstantInt::get(bits->getType(), 0x80)),
                                   0x4000)),
      0x1p8);
}

Ssa EncodeLanes(CodeBuilder& b, Ssa floats, Element element) {
  llvm::Type *integers = LanesType(b, Element::kI32), *bytes = LanesType(b, element);
  const auto constant = [&](int64_t value) { return llvm::ConstantInt::get(integers, value); };
  const Ssa bits = b.CreateBitCast(floats, integers), magnitude = b.CreateAnd(bits, 0x7FFFFFFF),
            sign = b.CreateAnd(b.CreateLShr(bits, 24), 0x80),
            is_nan = b.CreateFCmpUNO(floats, floats);
  if (element == Element::kHiF8)
    return b.CreateTrunc(EncodeHiFloat8(b, magnitude, sign, is_nan), bytes);
  const internal::FloatLayout layout = internal::LayoutOf(element);
  const int dropped = layout.dropped_bits(), least = 128 - layout.bias;
  // Adding a number whose last place is the code's makes the FPU round to that place.
  const Ssa exponent =
      Apply(b, "max", Element::kI32, {b.CreateLShr(magnitude, 23), constant(least)});
  const Ssa capped = Apply(b, "min", Element::kI32, {exponent, constant(127 + 16)});
  const Ssa big = b.CreateShl(b.CreateAdd(capped, constant(dropped)), 23);
  const Ssa sum = b.CreateFAdd(b.CreateBitCast(magnitude, floats->getType()),
                               b.CreateBitCast(big, floats->getType()));
  const Ssa code = b.CreateAdd(b.CreateSub(b.CreateBitCast(sum, integers), big),
                               b.CreateShl(b.CreateSub(capped, constant(least)), 23 - dropped));
  const Ssa bounded = Apply(b, "min", Element::kI32, {code, constant(layout.overflow)});
  return b.CreateTrunc(b.CreateSelect(is_nan, constant(layout.nan), b.CreateOr(bounded, sign)),
                       bytes);
}

}  // namespace tileweave::pto
