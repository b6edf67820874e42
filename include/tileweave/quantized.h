#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <variant>

#include "tileweave/export.h"
#include "tileweave/format_traits.h"
#include "tileweave/matrix.h"

// Narrow number formats. No result here depends on the thread's floating-point mode.
namespace tileweave {

inline constexpr int64_t kMxBlock = 32;

// A quantized matrix in memory that the caller owns, quantized along its rows. Within a row, codes
// are adjacent, and so are scales. The strides between rows count bytes. A GGUF tensor's data is
// its `codes`, and it needs no `scales`.
template <typename Void>
struct BasicQuantizedView {
  Format format = Format::kMxFp8;
  int64_t rows = 0;
  int64_t cols = 0;
  Void* codes = nullptr;
  int64_t code_stride = 0;
  Void* scales = nullptr;
  int64_t scale_stride = 0;

  static BasicQuantizedView RowMajor(Void* codes, Void* scales, Format format, int64_t rows,
                                     int64_t cols) {
    return {format, rows, cols, codes, CodeBytes(format, cols), scales, ScaleBytes(format, cols)};
  }

  // NOLINTNEXTLINE(google-explicit-constructor): as T* converts to const T*.
  operator BasicQuantizedView<const void>() const
    requires(!std::is_const_v<Void>)
  {
    return {format, rows, cols, codes, code_stride, scales, scale_stride};
  }
};

using QuantizedView = BasicQuantizedView<void>;
using ConstQuantizedView = BasicQuantizedView<const void>;

using FloatOrQuantized = std::variant<ConstMatrixView, ConstQuantizedView>;

// How an MX block's scale follows from its largest magnitude.
enum class ScaleRule : uint8_t {
  kFloor,  // That of OCP MX 1.0. The largest values may be clamped.
  kRceil,  // The least power of two under which none is.
};

// Rounds to nearest even, to any format that has a Rounding. A block of zeros gets the scale 0, or
// in MX the scale byte 0. One that holds an infinity or NaN gets a NaN scale.
TILEWEAVE_API void Quantize(const ConstMatrixView& from, const QuantizedView& to,
                            ScaleRule rule = ScaleRule::kFloor);

// Each code times its scale, with its offset, in FP32, and then rounded to the type of `to`.
TILEWEAVE_API void Dequantize(const ConstQuantizedView& from, const MatrixView& to);

// Single values without a scale, one in each byte.
enum class Code : uint8_t { kE4M3, kE5M2, kE2M1, kHiFloat8, kE8M0 };

// Rounds to nearest: ties go away from zero in HiFloat8, and to even otherwise. Values that are too
// large become the largest finite one if `saturate`, and otherwise infinity, or NaN in E4M3. E2M1
// has neither: it always saturates, and NaN becomes zero. E8M0 codes come only from Quantize.
TILEWEAVE_API void Encode(std::span<const float> values, Code code, std::span<uint8_t> codes,
                          bool saturate = true);
TILEWEAVE_API void Decode(std::span<const uint8_t> codes, Code code, std::span<float> values);

}  // namespace tileweave
