#pragma once

#include <cstdint>
#include <string_view>

#include "tileweave/export.h"

namespace tileweave {

// How a weight or activations are stored. Scales run along K, the dimension that a product sums.
// format_traits.h describes each, and its FormatNamed gives those of grouped integers, which follow
// the last one here.
enum class Format : uint8_t {
  kFp32,
  kBf16,
  kFp16,
  kInt8,       // With one FP32 scale for all of K: per token, or per channel.
  kMxFp8,      // E4M3, with one E8M0 scale for every 32 values.
  kMxFp8E5M2,  // The same with E5M2.
  kMxFp4,      // The same with E2M1. The first of two values is the low half of their byte.
  kQ8,         // Activations: -127 to 127, with one FP32 scale for every 32 values.
  kFp8,        // E4M3, with one FP32 scale for all of K.
  kFp8G128,    // The same with one for every 128 values.

  // GGUF's types, in the blocks of its files.
  kQ8_0,
  kQ4_0,
  kQ4_1,
  kQ5_0,
  kQ5_1,
  kQ2_K,
  kQ3_K,
  kQ4_K,
  kQ5_K,
  kQ6_K,
  kIq4Nl,
  kIq4Xs,
  kMxFp4Gguf,
};

// Such as "bf16", "mxfp4" or "q4_k".
TILEWEAVE_API std::string_view Name(Format format);

}  // namespace tileweave
