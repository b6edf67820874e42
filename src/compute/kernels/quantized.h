#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/format.h"
#include "compute/kernels/kernels.h"

// The contract with the kernels for narrow formats. All need a DefaultFloatMode.
//
// A *quantized panel* holds up to kDepthBlock rows of kQuantizedCols columns on every ISA. It is a
// run of blocks of kMxBlock rows, padded with zeros. An MX block begins with a scale byte for each
// column. Then come lines of one 32-bit word per column:
//   int8, FP8: 8 lines. Byte j of line i is row 4i + j.
//   FP4:       4 lines. Byte j of line i has row 8i + j in its low half, and 8i + 4 + j in its
//   high.
namespace tileweave::internal {

inline constexpr size_t kNumCodes = static_cast<size_t>(Code::kE8M0) + 1;

template <typename T>
using PerQuantizedFormat = std::array<T, kNumQuantizedFormats>;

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
  void (*round_to_int8)(const float* values, int64_t count, float scale, uint8_t* codes);
};

inline constexpr int64_t kQuantizedCols = kMaxPanelCols;
inline constexpr int64_t kLineBytes = 4 * kQuantizedCols;

constexpr int64_t BlockScaleBytes(Format format) {
  return format == Format::kInt8 ? 0 : kQuantizedCols;
}

constexpr int64_t BlockBytes(Format format) {
  return BlockScaleBytes(format) + CodeBytes(format, kMxBlock) * kQuantizedCols;
}

// Fast decoding moves a code's bits into place without fixing its exponent, and leaves that factor
// to the scale. A weight is *regular* if this is exact for all of it, and it has no code for
// infinity or NaN.
constexpr float DecodingFactor(Format format) {
  constexpr PerQuantizedFormat<float> kFactors = {0x1p-24F, 0x1p120F, 0x1p112F, 0x1p-25F};
  return kFactors[QuantizedIndex(format)];
}

// Integer dot products take twice an FP4 value, plus this to make it unsigned.
inline constexpr int kFp4Offset = 12;

// A row of int8 activations over one depth block, padded with zeros to whole blocks.
//   For an int8 weight: as int16, each four in the order 0, 2, 1, 3.
//   For MXFP4: 9 words for each block. Eight are its codes. The last has two int16: -kFp4Offset
//   times the sum of the words' low pairs of bytes, and of their high pairs.
using IntegerRow = std::array<uint32_t, kDepthBlock / 2>;
inline constexpr int64_t kFp4BlockWords = 9;

inline constexpr int kQuantizedMicroRows = 4;

struct QuantizedPanel {
  const std::byte* data;
  int64_t blocks;
  const float* col_scales;  // Of an int8 weight.
};

struct QuantizedTile {
  const void* a = nullptr;  // FP32 [rows][kDepthBlock], padded as IntegerRow is; or IntegerRows.
  QuantizedPanel b{};
  void* c = nullptr;  // [rows][kQuantizedCols]. FP32, or int32 for int8 × int8.
  bool accumulate = false;
  const std::byte* prefetch = nullptr;
  int64_t prefetch_bytes = 0;
};

struct QuantizedKernels {
  using ByRows = std::array<void (*)(const QuantizedTile&), kQuantizedMicroRows>;  // Rows - 1.

  // For a regular weight. The sums are those of the FP32 kernels, to the bit.
  PerQuantizedFormat<ByRows> multiply;
  // Products of codes, times MX scales but no others. Null for FP8.
  PerQuantizedFormat<ByRows> integer;
  // Writes the FP32 panel that begins at column `col` of `b`. By [format][regular].
  PerQuantizedFormat<std::array<void (*)(const QuantizedPanel& b, int64_t col, float* out), 2>>
      widen;
};

// Null if this build has no such target.
const CodecKernels* CodecKernelsFor(Target target);
const QuantizedKernels* QuantizedKernelsFor(Target target);

}  // namespace tileweave::internal
