#include "compiler/cpu/lanes.h"

#include <numbers>

#include "base/float_layout.h"
#include "base/hifloat8.h"
#include "mlir/IR/IRMapping.h"

namespace tileweave::cpu {
namespace {

using enum Element;
namespace hifloat8 = internal::hifloat8;

Num MultiplyAdd(Num x, Num::Term y, Num::Term z) {
  return x.code().Op("vector.fma", {x, x.Like(y), x.Like(z)}, x.getType());
}
Num High(Num x, int count) { return x.With("", "shrui", count); }

// The coefficients go from the highest power down.
Num Series(Num x, ArrayRef<double> coefficients) {
  Num sum = x.Like(coefficients[0]);
  for (const double next : coefficients.drop_front()) sum = MultiplyAdd(sum, x, next);
  return sum;
}

// 2^n · e^r, with |r| at most ln(2)/2.
Num Exp(Frame& code, Num given) {
  // Adding this leaves n + 126 in the low bits.
  constexpr double kShift = 0x1.8p23 + 126, kLn2High = 0x1.62e4p-1;
  const Num x = given.Like(89).Below(given).Choose(89, given);
  const Num shifted = MultiplyAdd(x, std::numbers::log2e, kShift), n = shifted - kShift;
  const Num r = MultiplyAdd(n, kLn2High - std::numbers::ln2, MultiplyAdd(n, -kLn2High, x));
  // Twice the series of e^r, so that 2^(n-1) is finite.
  const Num twice = Series(r, {2. / 5040, 2. / 720, 2. / 120, 2. / 24, 2. / 6, 1, 2, 2});
  const auto scaled = [&](Num exponent) { return twice * (exponent.Bits() << 23).Real(); };
  // Below 2^-125 the power is no normal float, so it is applied in two steps. That is seldom
  // needed.
  const Num tiny = x.Below(-86.9), usual = tiny.Choose(0, scaled(shifted)),
            denormal = tiny & x.Above(-104);
  const auto mended = [&] {
    return Code::Values{denormal.Choose(scaled(shifted + 64) * 0x1p-64, usual)};
  };
  return code(code.If(code.IsRarelyAny(denormal), x.getType(), mended,
                      [&] { return Code::Values{usual}; })[0]);
}

// n · ln(2) + 2 · atanh((m - 1) / (m + 1)), with m within a factor of √2 of 1.
Num Log(Frame& code, Num x) {
  constexpr int kRootHalf = 0x3F3504F3;
  const Num tiny = x.Below(0x1p-126), bits = tiny.Choose(x * 0x1p24, x).Bits() - kRootHalf;
  const Num n = (bits >> 23).As("sitofp", code.Storage(kF32)) - tiny.Choose(24, x.Like(0));
  const Num m = ((bits & 0x7FFFFF) + kRootHalf).Real(), s = (m - 1) / (m + 1);
  const Num edge = x.Is("oeq", 0).Choose(-HUGE_VAL, x.Is("oeq", HUGE_VAL).Choose(x, NAN));
  return (x.Above(0) & x.Below(HUGE_VAL))
      .Choose(
          MultiplyAdd(n, std::numbers::ln2, s * Series(s * s, {2. / 9, 2. / 7, 2. / 5, 2. / 3, 2})),
          edge);
}

// A NaN wins. On x86, LLVM's own intrinsic for that is slower.
Num Extreme(Num x, Num y, bool is_greater) {
  return x.Is("uno", x).Choose(x, (is_greater ? x.Above(y) : x.Below(y)).Choose(x, y));
}

// Null if the op's own lowering will do.
Value Special(Frame& code, StringRef name, Num x, Num y) {
  if (name == "exp" || name == "log") return name == "exp" ? Exp(code, x) : Log(code, x);
  if (name == "maximumf" || name == "minimumf") return Extreme(x, y, name == "maximumf");
  if (name != "floordivsi") return {};
  // No CPU divides vectors of integers, and doubles hold their quotient well enough.
  const Type wide = code.Storage(kF64);
  return (x.As("sitofp", wide) / y.As("sitofp", wide))
      .Call("math.floor")
      .As("fptosi", code.Storage(kI32));
}

// A code's fields, moved to the places of FP16's, give its value but for a power of two.
Num Decode(Frame& code, Num stored, Element element) {
  const auto from_half = [&](Num bits) {
    return bits.As("bitcast", code.Storage(kF16)).As("extf", code.Storage(kF32));
  };
  if (element == kF32 || element == kF16) return stored.As("extf", code.Storage(kF32));
  if (element == kBf16) return (stored.As("extui", code.Storage(kI32)) << 16).Real();
  if (element == kHiF8)
    return code.LookUp("hifloat8.values", ArrayRef(hifloat8::kValues),
                       stored.As("extui", code.Storage(kI32)));
  const Num words = stored.As("extui", code.Storage(kI16));
  if (element == kE5M2) return from_half(words << 8);
  if (element == kE2M1Pair) return from_half(words << 12 >> 3 & 0x8E00) * 0x1p14;
  // Only NaN carries into the exponent's top bit.
  const Num bits = words << 8 >> 1 & 0xBF80;
  return from_half(bits | ((bits + 0x80) & 0x4000)) * 0x1p8;
}

// Rounds to nearest and does not saturate, as the simulator does.
Num Encode(Frame& code, Num x, Element element) {
  if (element == kF32 || element == kF16) return x.As("truncf", code.Storage(element));
  const Num bits = x.Bits(), magnitude = bits & 0x7FFFFFFF, sign = High(bits, 24) & 0x80,
            is_nan = x.Is("uno", x);
  Num result;
  if (element == kBf16) {
    result = High(is_nan.Choose(bits | 1 << 22, bits + 0x7FFF + (High(bits, 16) & 1)), 16);
  } else if (element == kHiF8) {
    const Num key =
        High(magnitude, hifloat8::kKeyShift).Max(hifloat8::kFirstKey).Min(hifloat8::kLastKey);
    const Num size =
        code.LookUp("hifloat8.codes", ArrayRef(hifloat8::kCodes), key - hifloat8::kFirstKey);
    result = is_nan.Choose(hifloat8::kNan, size.Is("eq", 0).Choose(size, size | sign));
  } else {
    // Adding a number whose last place is the code's makes the FPU round to that place.
    const internal::FloatLayout layout = internal::LayoutOf(element);
    const int dropped = layout.dropped_bits(), least = 128 - layout.bias;
    const Num exponent = High(magnitude, 23).Max(least).Min(127 + 16), big = (exponent + dropped)
                                                                             << 23;
    const Num size =
        (magnitude.Real() + big.Real()).Bits() - big + ((exponent - least) << (23 - dropped));
    result = is_nan.Choose(layout.nan, size.Min(layout.overflow) | sign);
  }
  return result.As("trunci", code.Storage(element));
}

// Saturates, and gives 0 for NaN. On x86, LLVM's own intrinsic for that takes a lane at a time.
Num Truncate(Frame& code, Num x) {
  const Num bounded = x.Below(0x1p31).Choose(x.Like(-0x1p31).Above(x).Choose(-0x1p31, x), 0);
  return x.Is("oge", 0x1p31).Choose(INT32_MAX, bounded.As("fptosi", code.Storage(kI32)));
}

}  // namespace

Num Apply(Frame& code, Block& body, ArrayRef<Value> inputs, int64_t lanes) {
  mlir::IRMapping vectors;
  vectors.map(body.getArguments(), inputs);
  const auto of = [&](Value value) {
    return vectors.contains(value) ? code(vectors.lookup(value)) : code.Splat(value, lanes);
  };
  for (Operation& op : body.without_terminator()) {
    if (op.getNumOperands() == 0) {
      vectors.map(op.getResult(0), code.Splat(code.builder().clone(op)->getResult(0), lanes));
      continue;
    }
    const auto operands =
        llvm::map_to_vector(op.getOperands(), [&](Value each) -> Value { return of(each); });
    if (const Value special =
            Special(code, op.getName().stripDialect(), code(operands[0]), code(operands.back()))) {
      vectors.map(op.getResult(0), special);
      continue;
    }
    Operation* copy = code.builder().clone(op, vectors);
    copy->setOperands(operands);
    for (Value result : copy->getResults())
      result.setType(mlir::VectorType::get(lanes, result.getType()));
  }
  return of(body.getTerminator()->getOperand(0));
}

Num UpperHalves(Frame& code, Num lanes) {
  return High(lanes.Bits(), 16).As("trunci", code.Storage(kBf16));
}

// The bytes 0 and 255 need a bit of the fraction: they are a denormal, and NaN.
Num PowerOf(Frame& code, Num stored) {
  const Num byte = stored.As("extui", code.Storage(kI32));
  return ((byte + 1) & 0xFE).Is("eq", 0).Choose(byte << 23 | 1 << 22, byte << 23).Real();
}

Num Convert(Frame& code, Num lanes, Element from, Element to) {
  const char* widening = IsUnsigned(from) ? "extui" : "extsi";
  if (!IsInteger(to)) {
    const Num whole =
        IsInteger(from) && Bytes(from) < 4 ? lanes.As(widening, code.Storage(kI32)) : lanes;
    return Encode(
        code, IsInteger(from) ? whole.As("sitofp", code.Storage(kF32)) : Decode(code, lanes, from),
        to);
  }
  Num whole = IsInteger(from) ? lanes : Truncate(code, Decode(code, lanes, from));
  if (IsInteger(from) && Bytes(from) < 4) whole = whole.As(widening, code.Storage(kI32));
  if (to == kI64) return whole.As("extsi", code.Storage(to));
  const int64_t half = int64_t{1} << (8 * Bytes(to) - 1);
  return whole.Max(IsUnsigned(to) ? 0 : -half)
      .Min(IsUnsigned(to) ? 2 * half - 1 : half - 1)
      .As("trunci", code.Storage(to));
}

}  // namespace tileweave::cpu
