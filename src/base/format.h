#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "base/dtype.h"
#include "tileweave/format.h"
#include "tileweave/quantized.h"

namespace tileweave::internal {

inline constexpr size_t kNumFormats = static_cast<size_t>(Format::kMxFp4) + 1;
inline constexpr size_t kNumQuantizedFormats = kNumFormats - kNumMatmulTypes;

constexpr bool IsValid(Format format) { return format <= Format::kMxFp4; }
constexpr bool IsQuantized(Format format) { return format >= Format::kInt8 && IsValid(format); }

// Into a table of kNumQuantizedFormats.
constexpr size_t QuantizedIndex(Format format) {
  return static_cast<size_t>(format) - kNumMatmulTypes;
}

// For FP32, BF16 and FP16, which both enumerations begin with.
constexpr Format FormatOf(DType dtype) { return static_cast<Format>(dtype); }
constexpr DType TypeOf(Format format) { return static_cast<DType>(format); }
static_assert(FormatOf(DType::kBf16) == Format::kBf16 && FormatOf(DType::kFp16) == Format::kFp16);

// The elements of an MX format.
constexpr Code CodeOf(Format format) {
  if (format == Format::kMxFp4) return Code::kE2M1;
  return format == Format::kMxFp8 ? Code::kE4M3 : Code::kE5M2;
}

// Throws kInvalidArgument, and calls the argument `name`, unless `text` is a format's name.
Format ParseFormat(std::string_view name, std::string_view text);

}  // namespace tileweave::internal
