#pragma once

#include <array>
#include <cstdint>

namespace tileweave::internal {

// What a tile can hold. A pair is a byte with two FP4 values, the first in its low half.
enum class Element {
  kOther,
  kI8,
  kU8,
  kI16,
  kU16,
  kI32,
  kU32,
  kI64,
  kU64,
  kF16,
  kBf16,
  kF32,
  kF64,
  kE4M3,
  kE5M2,
  kHiF8,
  kE8M0,
  kE1M2Pair,
  kE2M1Pair,
};

constexpr int64_t Bytes(Element element) {
  return std::array{
      1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 1, 1, 1, 1, 1, 1}[static_cast<int>(element)];
}
constexpr bool IsInteger(Element element) {
  return element >= Element::kI8 && element <= Element::kU64;
}
constexpr bool IsUnsigned(Element element) {
  return IsInteger(element) && static_cast<int>(element) % 2 == 0;
}
constexpr bool IsPair(Element element) { return element >= Element::kE1M2Pair; }

}  // namespace tileweave::internal
