#pragma once

#include <cstdint>

#include "base/element.h"

namespace tileweave::internal {

// A binary floating-point format. The vector codecs, the code generator and the simulator's scalar
// conversions all work from this one description.
struct FloatLayout {
  int exponent_bits, fraction_bits, bias;
  // Magnitudes: the largest finite one, and what overflow and NaN become.
  uint32_t largest, overflow, nan;

  constexpr int sign_bit() const { return exponent_bits + fraction_bits; }
  // Of FP32's fraction.
  constexpr int dropped_bits() const { return 23 - fraction_bits; }
  constexpr bool has_infinity() const { return overflow != largest && overflow != nan; }
};

// For a pair, that of one half.
constexpr FloatLayout LayoutOf(Element element) {
  switch (element) {
    case Element::kF16:
      return {5, 10, 15, 0x7BFF, 0x7C00, 0x7E00};
    case Element::kBf16:
      return {8, 7, 127, 0x7F7F, 0x7F80, 0x7FC0};
    case Element::kE4M3:
      return {4, 3, 7, 0x7E, 0x7F, 0x7F};
    case Element::kE5M2:
      return {5, 2, 15, 0x7B, 0x7C, 0x7E};
    case Element::kE2M1Pair:
      return {2, 1, 1, 7, 7, 0};
    case Element::kE1M2Pair:
      return {1, 2, 1, 7, 7, 0};
    default:
      return {8, 23, 127, 0x7F7FFFFF, 0x7F800000, 0x7FC00000};
  }
}

}  // namespace tileweave::internal
