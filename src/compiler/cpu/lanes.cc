#include "compiler/cpu/lanes.h"

#include <numbers>

#include "compiler/cpu/narrow_floats.h"
#include "llvm/ADT/APSInt.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/IR/MDBuilder.h"

namespace tileweave::pto {
namespace {

using llvm::ConstantFP;
using llvm::ConstantInt;

Ssa MultiplyAdd(CodeBuilder& b, Ssa x, Ssa y, Ssa z) {
  return b.CreateIntrinsic(llvm::Intrinsic::fmuladd, {x->getType()}, {x, y, z});
}

// The coefficients go from the highest power down.
Ssa Polynomial(CodeBuilder& b, Ssa x, ArrayRef<double> coefficients) {
  Ssa sum = ConstantFP::get(x->getType(), coefficients[0]);
  for (const double next : coefficients.drop_front())
    sum = MultiplyAdd(b, sum, x, ConstantFP::get(x->getType(), next));
  return sum;
}

// 2^n · e^r, with |r| at most ln(2)/2.
Ssa Exp(CodeBuilder& b, Ssa given) {
  llvm::Type *floats = given->getType(), *integers = floats->getWithNewType(b.getInt32Ty());
  const auto constant = [&](double value) { return ConstantFP::get(floats, value); };
  // Adding this leaves n + 126 in the low bits.
  constexpr double kShift = 0x1.8p23 + 126, kLn2High = 0x1.62e4p-1;
  const Ssa x = b.CreateSelect(b.CreateFCmpOLT(constant(89), given), constant(89), given);
  const Ssa shifted = MultiplyAdd(b, x, constant(std::numbers::log2e), constant(kShift)),
            n = b.CreateFSub(shifted, constant(kShift));
  const Ssa r = MultiplyAdd(b, n, constant(kLn2High - std::numbers::ln2),
                            MultiplyAdd(b, n, constant(-kLn2High), x));
  // Twice the series of e^r, so that 2^(n-1) is finite.
  const Ssa twice = Polynomial(b, r, {2. / 5040, 2. / 720, 2. / 120, 2. / 24, 2. / 6, 1, 2, 2});
  const auto scaled = [&](Ssa exponent) {
    return b.CreateFMul(
        twice, b.CreateBitCast(b.CreateShl(b.CreateBitCast(exponent, integers), 23), floats));
  };
  // Below 2^-125 the power is no normal float, so it is applied in two steps. That is seldom
  // needed.
  const Ssa tiny = b.CreateFCmpOLT(x, constant(-86.9));
  const Ssa usual = b.CreateSelect(tiny, constant(0), scaled(shifted));
  const Ssa denormal = b.CreateAnd(tiny, b.CreateFCmpOGT(x, constant(-104)));
  llvm::BasicBlock* before = b.GetInsertBlock();
  const auto make = [&] {
    return llvm::BasicBlock::Create(b.getContext(), "", before->getParent());
  };
  llvm::BasicBlock *rare = make(), *after = make();
  b.CreateCondBr(b.CreateOrReduce(denormal), rare, after,
                 llvm::MDBuilder(b.getContext()).createUnlikelyBranchWeights());
  b.SetInsertPoint(rare);
  const Ssa mended = b.CreateSelect(
      denormal, b.CreateFMul(scaled(b.CreateFAdd(shifted, constant(64))), constant(0x1p-64)),
      usual);
  b.CreateBr(after);
  b.SetInsertPoint(after);
  llvm::PHINode* result = b.CreatePHI(floats, 2);
  result->addIncoming(usual, before);
  result->addIncoming(mended, rare);
  return result;
}

// n · ln(2) + 2 · atanh((m - 1) / (m + 1)), with m within a factor of √2 of 1.
Ssa Log(CodeBuilder& b, Ssa x) {
  llvm::Type *floats = x->getType(), *integers = floats->getWithNewType(b.getInt32Ty());
  const auto constant = [&](double value) { return ConstantFP::get(floats, value); };
  const Ssa tiny = b.CreateFCmpOLT(x, constant(0x1p-126)),
            root_half = ConstantInt::get(integers, 0x3F3504F3);
  const Ssa bits = b.CreateSub(
      b.CreateBitCast(b.CreateSelect(tiny, b.CreateFMul(x, constant(0x1p24)), x), integers),
      root_half);
  const Ssa n = b.CreateFSub(b.CreateSIToFP(b.CreateAShr(bits, 23), floats),
                             b.CreateSelect(tiny, constant(24), constant(0)));
  const Ssa m = b.CreateBitCast(b.CreateAdd(b.CreateAnd(bits, 0x7FFFFF), root_half), floats);
  const Ssa s = b.CreateFDiv(b.CreateFSub(m, constant(1)), b.CreateFAdd(m, constant(1)));
  const Ssa series =
      b.CreateFMul(s, Polynomial(b, b.CreateFMul(s, s), {2. / 9, 2. / 7, 2. / 5, 2. / 3, 2}));
  const Ssa infinity = ConstantFP::getInfinity(floats);
  const Ssa edge =
      b.CreateSelect(b.CreateFCmpOEQ(x, constant(0)), b.CreateFNeg(infinity),
                     b.CreateSelect(b.CreateFCmpOEQ(x, infinity), x, ConstantFP::getNaN(floats)));
  return b.CreateSelect(b.CreateAnd(b.CreateFCmpOGT(x, constant(0)), b.CreateFCmpOLT(x, infinity)),
                        MultiplyAdd(b, n, constant(std::numbers::ln2), series), edge);
}

// Saturates, and gives 0 for NaN. On x86, LLVM's own intrinsic for that takes a lane at a time.
Ssa Truncate(CodeBuilder& b, Ssa x, Element to) {
  const double edge = Bytes(to) == 8 ? 0x1p63 : 0x1p31;
  const auto constant = [&](double value) { return ConstantFP::get(x->getType(), value); };
  const Ssa above = b.CreateFCmpOGE(x, constant(edge));
  const Ssa bounded =
      b.CreateSelect(b.CreateFCmpOLT(x, constant(edge)),
                     Apply(b, "max", Element::kF32, {constant(-edge), x}), constant(0));
  return b.CreateSelect(above, IdentityOf(b, "min", to), b.CreateFPToSI(bounded, LanesType(b, to)));
}

Ssa ApplyToFloats(CodeBuilder& b, StringRef function, Ssa x, Ssa y) {
  if (function == "add") return b.CreateFAdd(x, y);
  if (function == "sub") return b.CreateFSub(x, y);
  if (function == "mul") return b.CreateFMul(x, y);
  if (function == "div") return b.CreateFDiv(x, y);
  if (function == "neg") return b.CreateFNeg(x);
  if (function == "abs") return b.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x);
  if (function == "sqrt") return b.CreateUnaryIntrinsic(llvm::Intrinsic::sqrt, x);
  if (function == "exp") return Exp(b, x);
  if (function == "log") return Log(b, x);
  if (function != "max" && function != "min") return nullptr;
  // A NaN wins.
  const Ssa winner =
      b.CreateSelect(function == "max" ? b.CreateFCmpOGT(x, y) : b.CreateFCmpOLT(x, y), x, y);
  return b.CreateSelect(b.CreateFCmpUNO(x, x), x, winner);
}

Ssa ApplyToIntegers(CodeBuilder& b, StringRef function, Element element, Ssa x, Ssa y) {
  if (function == "add") return b.CreateAdd(x, y);
  if (function == "sub") return b.CreateSub(x, y);
  if (function == "mul") return b.CreateMul(x, y);
  if (function == "neg") return b.CreateNeg(x);
  if (function == "and") return b.CreateAnd(x, y);
  if (function == "or") return b.CreateOr(x, y);
  if (function == "xor") return b.CreateXor(x, y);
  if (function == "max" || function == "min")
    return b.CreateSelect(CompareLanes(b, function == "max" ? "gt" : "lt", element, x, y), x, y);
  if (function != "shl" && function != "shr") return nullptr;
  const Ssa most = ConstantInt::get(x->getType(), 8 * Bytes(element) - 1),
            within = b.CreateICmpULE(y, most), zero = ConstantInt::get(x->getType(), 0);
  if (function == "shr" && !IsUnsigned(element))
    return b.CreateAShr(x, b.CreateSelect(within, y, most));
  return b.CreateSelect(within, function == "shl" ? b.CreateShl(x, y) : b.CreateLShr(x, y), zero);
}

}  // namespace

llvm::Type* StorageType(CodeBuilder& b, Element element) {
  if (element == Element::kF32) return b.getFloatTy();
  return element == Element::kF16 ? b.getHalfTy() : b.getIntNTy(8 * Bytes(element));
}

llvm::Type* LanesType(CodeBuilder& b, Element element) {
  return llvm::FixedVectorType::get(StorageType(b, element), kLanes);
}

Ssa Widen(CodeBuilder& b, Ssa stored, Element element) {
  llvm::Type* floats = stored->getType()->getWithNewType(b.getFloatTy());
  if (element == Element::kF16) return b.CreateFPExt(stored, floats);
  if (element != Element::kBf16) return stored;
  return b.CreateBitCast(
      b.CreateShl(b.CreateZExt(stored, floats->getWithNewType(b.getInt32Ty())), 16), floats);
}

Ssa Narrow(CodeBuilder& b, Ssa wide, Element element) {
  llvm::Type *stored = wide->getType()->getWithNewType(StorageType(b, element)),
             *integers = stored->getWithNewType(b.getInt32Ty());
  if (element == Element::kF16) return b.CreateFPTrunc(wide, stored);
  if (element != Element::kBf16) return wide;
  const Ssa bits = b.CreateBitCast(wide, integers);
  const Ssa rounded = b.CreateAdd(b.CreateAdd(bits, ConstantInt::get(integers, 0x7FFF)),
                                  b.CreateAnd(b.CreateLShr(bits, 16), 1));
  return b.CreateTrunc(
      b.CreateLShr(b.CreateSelect(b.CreateFCmpUNO(wide, wide), b.CreateOr(bits, 1 << 22), rounded),
                   16),
      stored);
}

Ssa Apply(CodeBuilder& b, StringRef function, Element element, ArrayRef<Ssa> inputs) {
  if (function == "copy") return inputs[0];
  return IsInteger(element) ? ApplyToIntegers(b, function, element, inputs[0], inputs.back())
                            : ApplyToFloats(b, function, inputs[0], inputs.back());
}

Ssa CompareLanes(CodeBuilder& b, StringRef mode, Element element, Ssa x, Ssa y) {
  using Is = llvm::CmpInst;
  const auto [real, integer] = llvm::StringSwitch<std::pair<Is::Predicate, Is::Predicate>>(mode)
                                   .Case("eq", {Is::FCMP_OEQ, Is::ICMP_EQ})
                                   .Case("ne", {Is::FCMP_UNE, Is::ICMP_NE})
                                   .Case("lt", {Is::FCMP_OLT, Is::ICMP_SLT})
                                   .Case("le", {Is::FCMP_OLE, Is::ICMP_SLE})
                                   .Case("gt", {Is::FCMP_OGT, Is::ICMP_SGT})
                                   .Default({Is::FCMP_OGE, Is::ICMP_SGE});
  return b.CreateCmp(!IsInteger(element)   ? real
                     : IsUnsigned(element) ? llvm::ICmpInst::getUnsignedPredicate(integer)
                                           : integer,
                     x, y);
}

Ssa IdentityOf(CodeBuilder& b, StringRef function, Element element) {
  const bool least = function == "max", extreme = least || function == "min";
  if (!IsInteger(element)) {
    llvm::Type* floats = LanesType(b, Element::kF32);
    return extreme ? ConstantFP::getInfinity(floats, least)
                   : ConstantFP::get(floats, function == "mul" ? 1 : 0);
  }
  const unsigned bits = 8 * Bytes(element);
  const llvm::APSInt edge = least ? llvm::APSInt::getMinValue(bits, IsUnsigned(element))
                                  : llvm::APSInt::getMaxValue(bits, IsUnsigned(element));
  return extreme ? ConstantInt::get(LanesType(b, element), edge)
                 : ConstantInt::get(LanesType(b, element), function == "mul" ? 1 : 0);
}

Ssa ConvertLanes(CodeBuilder& b, Ssa wide, Element from, Element to, bool truncate, bool saturate) {
  llvm::Type* floats = LanesType(b, Element::kF32);
  if (IsNarrowFloat(from)) return DecodeLanes(b, wide, from);
  if (IsNarrowFloat(to)) return EncodeLanes(b, wide, to);
  if (!IsInteger(to))
    return !IsInteger(from)   ? wide
           : IsUnsigned(from) ? b.CreateUIToFP(wide, floats)
                              : b.CreateSIToFP(wide, floats);
  if (!IsInteger(from)) {
    const Ssa whole = truncate ? wide : b.CreateUnaryIntrinsic(llvm::Intrinsic::rint, wide);
    from = Bytes(to) == 8 ? Element::kI64 : Element::kI32;
    wide = Truncate(b, whole, from);
  }
  for (const StringRef bound : {"max", "min"}) {
    if (!saturate || Bytes(to) >= Bytes(from)) break;
    wide =
        Apply(b, bound, from,
              {wide, b.CreateIntCast(IdentityOf(b, bound, to), wide->getType(), !IsUnsigned(to))});
  }
  return b.CreateIntCast(wide, LanesType(b, to), !IsUnsigned(from));
}

}  // namespace tileweave::pto
