#include "compute/tile_numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/float_layout.h"
#include "base/half.h"
#include "base/hifloat8.h"

namespace tileweave::internal {
namespace {

double DecodeSmallFloat(uint64_t bits, const FloatLayout& format) {
  const int sign_bit = format.sign_bit();
  const uint64_t magnitude = bits & ((uint64_t{1} << sign_bit) - 1),
                 unit = uint64_t{1} << format.fraction_bits;
  const int exponent = static_cast<int>(magnitude / unit);
  double value = std::ldexp(static_cast<double>(magnitude % unit + (exponent > 0 ? unit : 0)),
                            std::max(exponent, 1) - format.bias - format.fraction_bits);
  if (magnitude > format.largest)
    value = magnitude == format.overflow && format.has_infinity() ? INFINITY : NAN;
  return (bits >> sign_bit & 1) != 0 ? -value : value;
}

uint64_t EncodeFloat(double value, const FloatLayout& format, Narrowing narrowing) {
  if (std::isnan(value)) return format.nan;
  const bool negative = std::signbit(value);
  const uint64_t sign = uint64_t{negative} << format.sign_bit();
  if (std::isinf(value)) return sign | (narrowing.saturate ? format.largest : format.overflow);
  // Magnitudes count up through the binades, so a rounding that carries lands on the right code.
  const int least = 1 - format.bias,
            exponent = value == 0 ? least : std::max(std::ilogb(value), least);
  const double steps =
      std::abs(RoundToInteger(std::ldexp(value, format.fraction_bits - exponent), narrowing.round));
  const uint64_t magnitude = (static_cast<uint64_t>(exponent - least) << format.fraction_bits) +
                             static_cast<uint64_t>(steps);
  if (magnitude <= format.largest) return sign | magnitude;
  const bool inwards = narrowing.round == RoundTo::kZero || narrowing.round == RoundTo::kOdd ||
                       narrowing.round == (negative ? RoundTo::kUp : RoundTo::kDown);
  return sign | (narrowing.saturate || inwards ? format.largest : format.overflow);
}

uint64_t EncodeHiFloat8(double value, bool saturate) {
  if (std::isnan(value)) return hifloat8::kNan;
  const int32_t key = std::bit_cast<int32_t>(static_cast<float>(std::min(std::abs(value), 1e30))) >>
                      hifloat8::kKeyShift;
  int32_t code = hifloat8::kCodes[std::clamp(key, hifloat8::kFirstKey, hifloat8::kLastKey) -
                                  hifloat8::kFirstKey];
  if (saturate && code == hifloat8::kInfinity) code = hifloat8::kLargest;
  return code != 0 && value < 0 ? code | 0x80 : code;
}

uint64_t EncodeInteger(double value, Element element, Narrowing narrowing) {
  if (std::isnan(value)) return 0;
  value = RoundToInteger(value, narrowing.round);
  if (narrowing.saturate)
    value = std::clamp(value, Extreme(element, false), Extreme(element, true));
  if (value >= 0x1p63)
    return element != Element::kU64 ? INT64_MAX
           : value >= 0x1p64        ? UINT64_MAX
                                    : static_cast<uint64_t>(value);
  const auto bits = static_cast<uint64_t>(static_cast<int64_t>(std::max(value, -0x1p63)));
  return bits & (UINT64_MAX >> (64 - 8 * Bytes(element)));
}

}  // namespace

double RoundToInteger(double value, RoundTo round) {
  switch (round) {
    case RoundTo::kNearestEven:
      return std::nearbyint(value);
    case RoundTo::kNearestAway:
      return std::round(value);
    case RoundTo::kDown:
      return std::floor(value);
    case RoundTo::kUp:
      return std::ceil(value);
    case RoundTo::kZero:
      return std::trunc(value);
    case RoundTo::kOdd:
      break;
  }
  return std::fmod(std::floor(value), 2) != 0 ? std::floor(value) : std::ceil(value);
}

double Extreme(Element element, bool greatest) {
  if (!IsInteger(element)) {
    const double top = DecodeElement(EncodeElement(INFINITY, element), element);
    return (std::isnan(top)
                ? DecodeElement(EncodeElement(INFINITY, element, {.saturate = true}), element)
                : top) *
           (greatest ? 1 : -1);
  }
  const double range =
      std::ldexp(1, static_cast<int>(8 * Bytes(element)) - (IsUnsigned(element) ? 0 : 1));
  return greatest ? range - 1 : IsUnsigned(element) ? 0 : -range;
}

double DecodeElement(uint64_t bits, Element element) {
  switch (element) {
    case Element::kF32:
      return std::bit_cast<float>(static_cast<uint32_t>(bits));
    case Element::kF16:
      return Fp16ToFloat(bits);
    case Element::kBf16:
      return Bf16ToFloat(bits);
    case Element::kF64:
      return std::bit_cast<double>(bits);
    case Element::kHiF8:
      return hifloat8::kValues[bits & 0xFF];
    case Element::kE8M0:
      return bits == 0xFF ? NAN : std::ldexp(1, static_cast<int>(bits) - 127);
    default:
      break;
  }
  if (!IsInteger(element)) return DecodeSmallFloat(bits, LayoutOf(element));
  const int64_t unused = 64 - 8 * Bytes(element);
  return IsUnsigned(element) ? static_cast<double>(bits)
                             : static_cast<double>(static_cast<int64_t>(bits << unused) >> unused);
}

uint64_t EncodeElement(double value, Element element, Narrowing narrowing) {
  if (element == Element::kF32 && narrowing.round == RoundTo::kNearestEven && !narrowing.saturate)
    return std::bit_cast<uint32_t>(static_cast<float>(value));
  if (IsInteger(element)) return EncodeInteger(value, element, narrowing);
  if (element == Element::kF64) return std::bit_cast<uint64_t>(value);
  if (element == Element::kHiF8) return EncodeHiFloat8(value, narrowing.saturate);
  if (element == Element::kE8M0)
    return std::isnan(value) ? 0xFF : std::clamp(std::ilogb(value), -127, 127) + 127;
  return EncodeFloat(value, LayoutOf(element), narrowing);
}

}  // namespace tileweave::internal
