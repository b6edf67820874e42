#include "compiler/from_pto/numbers.h"

#include "base/float_layout.h"

namespace tileweave::pto::from_pto {
namespace {

using internal::RoundTo;

Num Abs(Num x) { return x.IsReal() ? x.Call("math.absf") : x.Max(x.Like(0) - x); }
Num Whole(Num x) { return x.Below(0).Choose(x.Call("math.ceil"), x.Call("math.floor")); }

Num RoundToInteger(Num x, RoundTo round) {
  const Num down = x.Call("math.floor"), up = x.Call("math.ceil");
  switch (round) {
    case RoundTo::kNearestEven:
      return x.Call("math.roundeven");
    case RoundTo::kNearestAway:
      return Abs(x - Whole(x)).Below(0.5).Choose(Whole(x), x.Below(0).Choose(down, up));
    case RoundTo::kDown:
      return down;
    case RoundTo::kUp:
      return up;
    case RoundTo::kZero:
      return Whole(x);
    case RoundTo::kOdd:
      break;
  }
  return (down * 0.5).Call("math.floor").Is("oeq", down * 0.5).Choose(up, down);
}

// From an f32 or an f64, by counting the target's last places.
Num RoundToFloat(Num x, Element to, internal::Narrowing narrowing) {
  const internal::FloatLayout layout = internal::LayoutOf(to);
  OpBuilder& builder = x.code().builder();
  const Num infinite = x.Like(HUGE_VAL);
  const auto bits = [&](Num real) {
    return real.As("bitcast", builder.getIntegerType(x.getType().getIntOrFloatBitWidth()));
  };
  const Num power =
      (bits(x) & bits(infinite)).As("bitcast", x.getType()).Max(std::ldexp(1.0, 1 - layout.bias));
  const double places = std::ldexp(1.0, layout.fraction_bits),
               largest = internal::DecodeElement(layout.largest, to);
  const Num is_finite = Abs(x).Below(infinite);
  const Num y =
      is_finite.Choose(RoundToInteger(x / power * places, narrowing.round) / places * power, x);
  if (narrowing.saturate) return y.Max(-largest).Min(largest);
  const auto stops = [&](RoundTo inwards) {
    return llvm::is_contained({RoundTo::kZero, RoundTo::kOdd, inwards}, narrowing.round) ? largest
                                                                                         : HUGE_VAL;
  };
  return is_finite.Choose(y.Max(-stops(RoundTo::kUp)).Min(stops(RoundTo::kDown)), y);
}

Num Remainder(Num x, Num y, bool floors) {
  const Num rest =
      x.IsReal() ? x - (floors ? (x / y).Call("math.floor") : Whole(x / y)) * y : x % y;
  return floors ? (rest.Is(x.IsReal() ? "one" : "ne", 0) & (rest.Below(0) ^ y.Below(0)))
                      .Choose(rest + y, rest)
                : rest;
}

// In 64 bits, where neither a sign nor the least integer gets in the way.
Num IntegerFunction(StringRef name, Num x, Num y) {
  const Num is_zero = y.Is("eq", 0), divisor = is_zero.Choose(1, y), is_far = y.Is("ugt", 63);
  if (name == "div") return is_zero.Choose(0, x / divisor);
  if (name == "rem" || name == "fmod") return Remainder(x, divisor, name == "rem");
  if (name == "shl") return is_far.Choose(0, x << (y & 63));
  if (name == "shr") return x >> is_far.Choose(63, y);
  if (name == "max" || name == "min") return name == "max" ? x.Max(y) : x.Min(y);
  return {};
}

}  // namespace

Type Stored(Type element) {
  return element.isInteger()
             ? mlir::IntegerType::get(element.getContext(), element.getIntOrFloatBitWidth())
             : element;
}

Type Wide(Type element) {
  mlir::Builder builder(element.getContext());
  if (!element.isInteger()) return builder.getF32Type();
  return builder.getIntegerType(std::max(element.getIntOrFloatBitWidth(), 32U));
}

Num Resized(Num integer, Type type, bool is_unsigned) {
  const bool narrows = type.getIntOrFloatBitWidth() < integer.getType().getIntOrFloatBitWidth();
  return integer.As(narrows ? "trunci" : is_unsigned ? "extui" : "extsi", type);
}

Num ScalarFunction(StringRef name, Element element, ArrayRef<Num> operands) {
  const Num x = operands[0], y = operands[operands.size() > 1 ? 1 : 0], z = operands.back();
  if (name == "copy") return x;
  if (name == "abs") return Abs(x);
  if (name == "neg") return x * -1;
  if (name == "add" || name == "addadd") return name == "add" ? x + y : x + y + z;
  if (name == "sub" || name == "subadd") return name == "sub" ? x - y : x - y + z;
  if (name == "mul" || name == "muladd") return name == "mul" ? x * y : x * y + z;
  if (name == "relu" || name == "addrelu") {
    const Num sum = name == "relu" ? x : x + y;
    return sum.Below(0).Choose(0, sum);
  }
  if (name == "not") return x ^ -1;
  if (name == "and" || name == "or" || name == "xor") return x.With("", name.str() + "i", y);
  if ((name == "max" || name == "min") && element != Element::kU32)
    return name == "max" ? x.Max(y) : x.Min(y);
  if (IsInteger(element)) {
    const auto wide = [&](Num n) {
      return Resized(n, x.code().builder().getI64Type(), IsUnsigned(element));
    };
    const Num result = IntegerFunction(name, wide(x), wide(y));
    return result ? Resized(result, x.getType(), false) : result;
  }
  if (name == "div" || name == "recip") return name == "div" ? x / y : x.Like(1) / x;
  if (name == "rem" || name == "fmod") return Remainder(x, y, name == "rem");
  if (name == "expdif") return (x - y).Call("math.exp");
  if (name == "prelu") return x.Above(0).Choose(x, x * y);
  if (name == "pow") return x.code().Op("math.powf", {x, y}, x.getType());
  return x.Call("math." + name.str());
}

Num Comparison(StringRef mode, Element element, Num x, Num y) {
  const std::string relation = mode.lower();
  if (x.IsReal()) return x.Is((relation == "ne" ? "u" : "o") + relation, y);
  return x.Is((relation == "eq" || relation == "ne" ? ""
               : IsUnsigned(element)                ? "u"
                                                    : "s") +
                  relation,
              y);
}

Num Converted(Num x, Type from, Type to, internal::Narrowing narrowing, Arch arch) {
  OpBuilder& builder = x.code().builder();
  const Element source = ElementOf(from), target = ElementOf(to);
  const bool is_plain = narrowing.round == RoundTo::kNearestEven && !narrowing.saturate;
  if (!IsInteger(target)) {
    if (IsInteger(source)) {
      const char* cast = IsUnsigned(source) ? "uitofp" : "sitofp";
      if (Bytes(source) >= 4 && !(is_plain && target == Element::kF32))
        return RoundToFloat(x.As(cast, builder.getF64Type()), target, narrowing)
            .As("truncf", Wide(to));
      x = x.As(cast, Wide(to));
    }
    if (source == Element::kF32 && target == source) x = RoundToInteger(x, narrowing.round);
    return is_plain || (target == Element::kF32 && !narrowing.saturate)
               ? x
               : RoundToFloat(x, target, narrowing);
  }
  const bool is_wide = Bytes(target) >= 4 || !narrowing.saturate;
  const double least = internal::Extreme(target, false),
               most = std::min(internal::Extreme(target, true), 0x1p63 - 1024);
  if (IsInteger(source)) {
    x = Resized(x, builder.getI64Type(), IsUnsigned(source));
    return Resized(narrowing.saturate && Bytes(target) < 8 ? x.Max(least).Min(most) : x, Wide(to),
                   false);
  }
  x = RoundToInteger(x.Is("uno", x).Choose(0, x), narrowing.round);
  if (!is_wide) return x.Max(least).Min(most).As("fptosi", Wide(to));
  // Before they wrap, A2/A3 saturate at 32 bits.
  if (!narrowing.saturate && arch == Arch::kA5)
    x = Abs(x).Below(0x1p63).Choose(x - (x * 0x1p-16).Call("math.floor") * 0x1p16,
                                    x.Below(0).Choose(x.Like(0), -1));
  x = x.As("extf", builder.getF64Type())
          .Max(narrowing.saturate ? least : INT32_MIN)
          .Min(narrowing.saturate ? most : INT32_MAX);
  return Resized(x.As("fptosi", Bytes(target) == 8 || target == Element::kU32 ? builder.getI64Type()
                                                                              : Wide(to)),
                 Wide(to), false);
}

}  // namespace tileweave::pto::from_pto
