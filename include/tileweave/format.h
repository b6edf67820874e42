#pragma once

#include <cstdint>
#include <string_view>

#include "tileweave/export.h"

namespace tileweave {

// How a weight or activations are stored. Scales run along K, the dimension that a product sums.
enum class Format : uint8_t {
  kFp32,
  kBf16,
  kFp16,
  kInt8,       // With one FP32 scale for all of K: per token, or per channel.
  kMxFp8,      // E4M3, with one E8M0 scale for every 32 values.
  kMxFp8E5M2,  // The same with E5M2.
  kMxFp4,      // The same with E2M1. The first of two values is the low half of their byte.
};

// "fp32", "bf16", "fp16", "int8", "mxfp8", "mxfp8_e5m2" or "mxfp4".
TILEWEAVE_API std::string_view Name(Format format);

}  // namespace tileweave
