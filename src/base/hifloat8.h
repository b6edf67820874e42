#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <limits>

// HiFloat8 trades fraction bits for range as the exponent grows, so both directions are tables.
namespace tileweave::internal::hifloat8 {

inline constexpr int32_t kLargest = 0x6E;
inline constexpr int32_t kInfinity = 0x6F;
inline constexpr int32_t kNan = 0x80;

// The FP32 bits of a code below 0x80. Infinity reads as the number that its fields spell.
constexpr int32_t MagnitudeBits(int code) {
  if (code < 8) return code == 0 ? 0 : (127 + code - 23) << 23;
  // A prefix gives the width of the exponent: a sign, and a magnitude without its leading 1.
  const int width = code >= 0x20 ? 1 + (code >> 5) : code >> 4;
  const int fraction_bits = width > 2 ? 5 - width : 3;
  int exponent = 0;
  if (width > 0) {
    const int top = 1 << (width - 1);
    const int field = (code >> fraction_bits) & (2 * top - 1);
    exponent = (field & top) != 0 ? -field : field + top;
  }
  return (127 + exponent) << 23 | (code & ((1 << fraction_bits) - 1)) << (23 - fraction_bits);
}

inline constexpr std::array<float, 256> kValues = [] {
  std::array<float, 256> values{};
  for (int code = 0; code < 128; ++code) {
    values[code] = code == kInfinity ? std::numeric_limits<float>::infinity()
                                     : std::bit_cast<float>(MagnitudeBits(code));
    values[code + 128] = -values[code];
  }
  values[kNan] = std::numeric_limits<float>::quiet_NaN();
  return values;
}();

// With ties going away from zero, the exponent and four bits of the fraction decide the code.
inline constexpr int kKeyShift = 19;
inline constexpr int32_t kFirstKey = ((127 - 23) << 4) - 1;  // Rounds to zero.
inline constexpr int32_t kLastKey = (127 + 16) << 4;         // Rounds to infinity.

inline constexpr std::array<int32_t, kLastKey - kFirstKey + 1> kCodes = [] {
  std::array<int32_t, kLastKey - kFirstKey + 1> codes{};
  // Marks where each code begins, which is halfway from the value below it, and fills the gaps.
  for (int code = 1; code < 128; ++code) {
    const auto value = std::bit_cast<float>(MagnitudeBits(code));
    float below = 0;
    for (int other = 0; other < 128; ++other) {
      if (kValues[other] < value && kValues[other] > below) below = kValues[other];
    }
    codes[(std::bit_cast<int32_t>((below + value) / 2) >> kKeyShift) - kFirstKey] = code;
  }
  for (size_t i = 1; i < codes.size(); ++i) {
    if (codes[i] == 0) codes[i] = codes[i - 1];
  }
  return codes;
}();

}  // namespace tileweave::internal::hifloat8
