#pragma once

#include <bit>
#include <cstdint>

// Scalar conversions for the two 16-bit float formats. Narrowing rounds to nearest even and
// keeps NaN a NaN.
namespace tileweave::internal {

constexpr float Bf16ToFloat(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

constexpr uint16_t FloatToBf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return static_cast<uint16_t>((bits >> 16) | 0x40);
  return static_cast<uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

constexpr float Fp16ToFloat(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = bits & 0x7FFFU;
  uint32_t wide = (magnitude << 13) + ((127U - 15) << 23);
  if (magnitude >= 0x7C00) wide |= 0x7F800000;
  if (magnitude < 0x0400) wide = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return std::bit_cast<float>(sign | wide);
}

constexpr uint16_t FloatToFp16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7FFFFFFF;
  uint32_t narrow = 0;
  if (magnitude > 0x7F800000) {
    narrow = 0x7E00 | ((magnitude >> 13) & 0x3FF);
  } else if (magnitude >= std::bit_cast<uint32_t>(65520.0F)) {
    narrow = 0x7C00;
  } else if (magnitude < std::bit_cast<uint32_t>(0x1p-14F)) {
    // Floats in [0.5, 1) are 2^-24 apart, as FP16 subnormals are, so the addition rounds for us.
    narrow = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0x7FF;
  } else {
    narrow = (magnitude - ((127U - 15) << 23) + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
  }
  return static_cast<uint16_t>(((bits >> 16) & 0x8000) | narrow);
}

}  // namespace tileweave::internal
