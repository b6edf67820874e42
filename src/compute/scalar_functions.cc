#include "compute/scalar_functions.h"

#include <algorithm>
#include <cmath>

#include "base/check.h"
#include "compute/tile_numbers.h"

namespace tileweave::internal {
namespace {

using Int = int64_t;

Int WrappingProduct(Int x, Int y) {
  return static_cast<Int>(static_cast<uint64_t>(x) * static_cast<uint64_t>(y));
}

Int IntegerPower(Int base, Int exponent, Int) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 == 0 ? 1 : base) : 0;
  Int result = 1;
  for (; exponent > 0; exponent /= 2, base = WrappingProduct(base, base))
    result = WrappingProduct(result, exponent % 2 == 1 ? base : 1);
  return result;
}

template <typename T>
T WithSignOfDivisor(T remainder, T divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

// A function that is written once for both kinds of number.
template <typename Function>
constexpr ScalarFunction Either(std::string_view name, Function function) {
  return {name, function, function};
}

constexpr ScalarFunction kScalarFunctions[] = {
    Either("copy", [](auto x, auto, auto) { return x; }),
    Either("abs", [](auto x, auto, auto) { return std::abs(x); }),
    Either("neg", [](auto x, auto, auto) { return -x; }),
    Either("relu", [](auto x, auto, auto) { return x < 0 ? 0 : x; }),
    Either("add", [](auto x, auto y, auto) { return x + y; }),
    Either("sub", [](auto x, auto y, auto) { return x - y; }),
    Either("max", [](auto x, auto y, auto) { return x > y || std::isnan(x) ? x : y; }),
    Either("min", [](auto x, auto y, auto) { return x < y || std::isnan(x) ? x : y; }),
    Either("addrelu", [](auto x, auto y, auto) { return x + y < 0 ? 0 : x + y; }),
    Either("addadd", [](auto x, auto y, auto z) { return x + y + z; }),
    Either("subadd", [](auto x, auto y, auto z) { return x - y + z; }),
    {"mul", [](double x, double y, double) { return x * y; },
     [](Int x, Int y, Int) { return WrappingProduct(x, y); }},
    {"div", [](double x, double y, double) { return x / y; },
     [](Int x, Int y, Int) { return y == 0 ? 0 : x / y; }},
    {"fmod", [](double x, double y, double) { return std::fmod(x, y); },
     [](Int x, Int y, Int) { return y == 0 ? 0 : x % y; }},
    {"rem", [](double x, double y, double) { return WithSignOfDivisor(std::fmod(x, y), y); },
     [](Int x, Int y, Int) { return y == 0 ? 0 : WithSignOfDivisor(x % y, y); }},
    {"pow", [](double x, double y, double) { return std::pow(x, y); }, IntegerPower},
    {"exp", [](double x, double, double) { return std::exp(x); }, nullptr},
    {"log", [](double x, double, double) { return std::log(x); }, nullptr},
    {"sqrt", [](double x, double, double) { return std::sqrt(x); }, nullptr},
    {"rsqrt", [](double x, double, double) { return 1 / std::sqrt(x); }, nullptr},
    {"recip", [](double x, double, double) { return 1 / x; }, nullptr},
    {"expdif", [](double x, double y, double) { return std::exp(x - y); }, nullptr},
    {"prelu", [](double x, double y, double) { return x > 0 ? x : x * y; }, nullptr},
    {"muladd", [](double x, double y, double z) { return x * y + z; }, nullptr},
    {"not", nullptr, [](Int x, Int, Int) { return ~x; }},
    {"and", nullptr, [](Int x, Int y, Int) { return x & y; }},
    {"or", nullptr, [](Int x, Int y, Int) { return x | y; }},
    {"xor", nullptr, [](Int x, Int y, Int) { return x ^ y; }},
    {"shl", nullptr, [](Int x, Int y, Int) { return y < 0 || y > 63 ? 0 : x << y; }},
    {"shr", nullptr, [](Int x, Int y, Int) { return x >> (y < 0 || y > 63 ? 63 : y); }},
};

}  // namespace

double ScalarFunction::operator()(Element element, double x, double y, double z) const {
  if (!IsInteger(element)) return real(x, y, z);
  const auto bits =
      static_cast<uint64_t>(integer(static_cast<Int>(x), static_cast<Int>(y), static_cast<Int>(z)));
  return DecodeElement(bits & (UINT64_MAX >> (64 - 8 * Bytes(element))), element);
}

const ScalarFunction& FindScalarFunction(std::string_view name) {
  const auto* found = std::ranges::find(kScalarFunctions, name, &ScalarFunction::name);
  Require(found != std::end(kScalarFunctions), "there is no scalar function '{}'", name);
  return *found;
}

}  // namespace tileweave::internal
