#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "compute/kernels/kernels.h"
#include "tileweave/quantized.h"

// The contract with the kernels that convert to and from narrow formats. All need a
// DefaultFloatMode.
namespace tileweave::internal {

inline constexpr size_t kNumCodes = static_cast<size_t>(Code::kE8M0) + 1;

// From the bits of the largest magnitude.
constexpr float Int8ScaleFor(uint32_t largest) {
  return largest < 0x7F800000 ? std::bit_cast<float>(largest) / 127
                              : std::numeric_limits<float>::quiet_NaN();
}

// Counts are multiples of kMxBlock, and every code has a byte of its own.
struct CodecKernels {
  // By Code; there is no encoder for E8M0.
  std::array<void (*)(const float* values, int64_t count, bool saturate, uint8_t* codes), kNumCodes>
      encode;
  std::array<void (*)(const uint8_t* codes, int64_t count, float* values), kNumCodes> decode;

  // MX blocks, by the Code of their elements.
  std::array<void (*)(const float* values, int64_t count, ScaleRule rule, uint8_t* codes,
                      uint8_t* scales),
             3>
      quantize;
  std::array<void (*)(const uint8_t* codes, const uint8_t* scales, int64_t count, float* values), 3>
      dequantize;

  // The bits of the largest magnitude. Those of NaN are larger than all.
  uint32_t (*largest)(const float* values, int64_t count);
  // The codes are 0 if the scale is 0 or NaN.
  void (*round_to_int8)(const float* values, int64_t count, float scale, uint8_t* codes);
  void (*quantize_q8)(const float* values, int64_t count, uint8_t* codes, std::byte* scales);
};

// Null if this build has no such target.
const CodecKernels* CodecKernelsFor(Target target);

}  // namespace tileweave::internal
