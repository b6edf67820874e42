// Every target computes these functions by the same steps.
#include <numbers>

#include "compiler/tile/code.h"
#include "compiler/tile/rewrites.h"

namespace tileweave::tile {
namespace {

constexpr int64_t kSignBit = INT32_MIN;

// The coefficients go from the highest power down.
Num Polynomial(Num x, ArrayRef<double> coefficients) {
  Num sum = x * coefficients[0] + coefficients[1];
  for (const double next : coefficients.drop_front(2)) sum = sum * x + next;
  return sum;
}

Num Abs(Num x) { return x.Call("math.absf"); }
Num Exp(Num x) { return x.Call("math.exp"); }
Num Round(Num x) { return x.Call("math.roundeven"); }
Num ToReal(Num x) { return x.As("sitofp", x.code().builder().getF32Type()); }
Num WithSignOf(Num x, Num size) { return (size.Bits() ^ (x.Bits() & kSignBit)).Real(); }
Num HighBits(Num x, int count) { return x >> (32 - count) & ((int64_t{1} << count) - 1); }

// 2^(whole + fraction). Each half of the power is a normal float.
Num PowerOfTwo(Num whole, Num fraction) {
  const Num n = (whole + 0x1.8p23).Bits() - 0x4B400000, half = n >> 1;
  return Exp(fraction * std::numbers::ln2) * ((half + 127) << 23).Real() *
         ((n - half + 127) << 23).Real();
}

Num Exp2(Num given) {
  const Num x = given.Max(-160).Min(160), whole = Round(x);
  return PowerOfTwo(whole, x - whole);
}

// With |x| = 2^e · m, the product y · e is formed exactly, from two halves of y.
Num Power(Num x, Num y) {
  const Num size = Abs(x), bits = size.Bits() - 0x3F3504F3, e = ToReal(bits >> 23);
  const Num rest =
      y * (((bits & 0x7FFFFF) + 0x3F3504F3).Real().Call("math.log") * std::numbers::log2e);
  const Num high = (y.Bits() & -0x1000).Real(), rough = y * e + rest, whole = Round(rough);
  const Num is_usual = Abs(rough).Below(160) & size.Above(0x1p-126) & size.Below(HUGE_VAL);
  const Num result = is_usual.Choose(PowerOfTwo(whole, high * e - whole + (y - high) * e + rest),
                                     Exp(y * size.Call("math.log")));
  const Num is_whole = Round(y).Is("oeq", y), is_odd = is_whole & Round(y * 0.5).Is("une", y * 0.5);
  const Num is_one = y.Is("oeq", 0) | size.Is("oeq", 1), magnitude = is_one.Choose(1, result);
  const Num is_real = is_whole | x.Is("oge", 0) | size.Is("oeq", HUGE_VAL) | x.Is("oeq", 1);
  return is_real.Choose(is_odd.Choose(WithSignOf(x, magnitude), magnitude), NAN);
}

Num Tanh(Num x) {
  const Num size = Abs(x);
  const Num series =
      Polynomial(x * x, {6404582. / 10854718875, -929569. / 638512875, 21844. / 6081075,
                         -1382. / 155925, 62. / 2835, -17. / 315, 2. / 15, -1. / 3, 1});
  return size.Below(0.55).Choose(x * series,
                                 WithSignOf(x, x.Like(1) - x.Like(2) / (Exp(size + size) + 1)));
}

// Below 1 it is Taylor's series. Beyond, erfc(x) · e^(x²) is fitted, in 1 / (1 + x), up to 4.
Num Erf(Num x) {
  SmallVector<double> terms;
  double scale = 2 * std::numbers::inv_sqrtpi;
  for (int n = 0; n <= 10; scale /= -++n) terms.insert(terms.begin(), scale / (2 * n + 1));
  const Num size = Abs(x), square = x * x;
  const Num tail = Polynomial(x.Like(1) / (size + 1), {0.469092049, -1.03427914, 0.462513849,
                                                       0.555733158, 0.560781259, 0.000428758964});
  return size.Below(1).Choose(x * Polynomial(square, terms),
                              WithSignOf(x, x.Like(1) - Exp(square * -1) * tail));
}

Num HighProduct(Num x, Value y) {
  const Type type = x.getType();
  return x.code()(x.code().Make("arith.mului_extended", {x, y}, {type, type})->getResult(1));
}

// The angle is reduced in integers, by those 96 bits of 1/2π that its exponent leaves to matter.
// So it is as exact for the largest floats as for small ones.
Num Sine(Num x, int quarter_turns) {
  constexpr std::array<int64_t, 8> kWords = {0,          0x28BE60DB, 0x9391054A, 0x7F09D5F4,
                                             0x7D4D3770, 0x36D8A566, 0x4F10E410, 0x7F9458EA};
  const Num size = Abs(x), start = ((size.Bits() >> 23) - 118).Max(0), shift = start & 31;
  std::array<Num, 4> words;
  for (int i = 0; i < 4; ++i) words[i] = start.Like(kWords[i]);
  for (int first = 1; first < 5; ++first) {
    const Num is_here = (start >> 5).Is("eq", first);
    for (int i = 0; i < 4; ++i) words[i] = is_here.Choose(kWords[first + i], words[i]);
  }
  for (int i = 0; i < 3; ++i)
    words[i] = words[i] << shift | HighBits(words[i + 1], 31) >> (shift ^ 31);
  const Num m = (size.Bits() & 0x7FFFFF) | 0x800000;
  const Num low = HighBits(m * words[1], 31) + (HighProduct(m, words[2]) >> 1);
  const Num turn = m * words[0] + HighProduct(m, words[1]) - (low >> 31);
  const Num nearest = (turn + 0x20000000) >> 30;
  const Num part = ToReal(turn - (nearest << 30)) + ToReal(low & 0x7FFF8000) * 0x1p-31 +
                   ToReal(low & 0x7FFF) * 0x1p-31;
  const Num is_small = size.Below(0.75),
            r = is_small.Choose(size, part * (std::numbers::pi * 0x1p-31));
  const Num quarter = is_small.Choose(0, nearest) + quarter_turns, square = r * r;
  const Num sine =
      r + r * square * Polynomial(square, {1. / 362880, -1. / 5040, 1. / 120, -1. / 6});
  const Num cosine = Polynomial(square, {-1. / 3628800, 1. / 40320, -1. / 720, 1. / 24, -0.5, 1});
  const Num result =
      ((quarter & 1).Is("eq", 0).Choose(sine, cosine).Bits() ^ (quarter & 2) << 30).Real();
  return size.Below(HUGE_VAL).Choose(quarter_turns == 0 ? WithSignOf(x, result) : result, NAN);
}

Num HighProductByHalves(Num x, Num y) {
  const Num high = HighBits(x, 16), low = x & 0xFFFF, top = HighBits(y, 16), bottom = y & 0xFFFF;
  const Num middle = high * bottom + HighBits(low * bottom, 16);
  return high * top + HighBits(middle, 16) + HighBits(low * top + (middle & 0xFFFF), 16);
}

// For a divisor from 1 to 2^29. Each round gains 22 bits.
Num FloorDivideInFloats(Num x, Num by) {
  const auto part = [&](Num rest) { return (ToReal(rest) / ToReal(by)).As("fptosi", x.getType()); };
  const Num first = part(x), quotient = first + part(x - first * by), rest = x - quotient * by;
  return quotient + (rest >> 31) - ((by - 1 - rest) >> 31);
}

SmallVector<Value, 2> Expanded(Code& code, Operation* op, bool narrow) {
  const StringRef name = op->getName().getStringRef();
  const Num x = code(op->getOperand(0)), y = code(op->getOperands().back());
  if (name == "math.rsqrt") return {x.Like(1) / x.Call("math.sqrt")};
  if (name == "math.exp2") return {Exp2(x)};
  if (name == "math.powf") return {Power(x, y)};
  if (name == "math.tanh") return {Tanh(x)};
  if (name == "math.erf") return {Erf(x)};
  if (name == "math.sin" || name == "math.cos") return {Sine(x, name == "math.cos")};
  if (narrow && name == "arith.mului_extended") return {x * y, HighProductByHalves(x, y)};
  if (narrow && name == "arith.floordivsi") return {FloorDivideInFloats(x, y)};
  return {};
}

}  // namespace

void ExpandMath(FuncOp function, bool narrow) {
  Code code(function);
  // The sine has wide products of its own.
  for (const bool pass : {false, narrow}) {
    for (Operation* op : Descendants(function)) {
      if (!isa<MapOp>(op->getParentOp()) || op->getNumOperands() == 0) continue;
      code.MoveBefore(op);
      const SmallVector<Value, 2> results = Expanded(code, op, pass);
      if (results.empty()) continue;
      op->replaceAllUsesWith(results);
      op->erase();
    }
  }
}

}  // namespace tileweave::tile
