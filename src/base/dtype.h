#pragma once

#include <cstddef>

#include "tileweave/dtype.h"

namespace tileweave::internal {

inline constexpr size_t kNumDTypes = static_cast<size_t>(DType::kUint64) + 1;

// FP32, BF16 and FP16 come first in DType, so they can index a table of this size.
inline constexpr size_t kNumMatmulTypes = 3;

constexpr size_t Index(DType dtype) { return static_cast<size_t>(dtype); }
constexpr bool IsValid(DType dtype) { return Index(dtype) < kNumDTypes; }
constexpr bool IsMatmulType(DType dtype) { return Index(dtype) < kNumMatmulTypes; }

// SizeOf as a signed number, for arithmetic with shapes and strides.
inline int64_t Width(DType dtype) { return static_cast<int64_t>(SizeOf(dtype)); }

}  // namespace tileweave::internal
