#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/arithmetic.h"
#include "base/format.h"
#include "compute/kernels/kernels.h"

// The contract with the kernels for narrow formats. All need a DefaultFloatMode.
//
// A *quantized panel* holds up to kDepthBlock rows of kQuantizedCols columns on every ISA, padded
// with zeros to blocks of kMxBlock rows. It is four *slivers* of 16 columns, which lie in four
// planes far apart: DRAM gives a quarter more to several streams than to one. An MX sliver begins
// with its scale bytes, [blocks][16], padded to a cache line. Then come, for each block, lines of
// one 32-bit word per column:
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
inline constexpr int64_t kSliverCols = kCacheLine / 4;
inline constexpr int64_t kSlivers = kQuantizedCols / kSliverCols;

constexpr int64_t SliverScaleBytes(Format format, int64_t blocks) {
  return format == Format::kInt8 ? 0 : RoundUp<int64_t>(blocks * kSliverCols, kCacheLine);
}

constexpr int64_t SliverBytes(Format format, int64_t blocks) {
  return SliverScaleBytes(format, blocks) + blocks * CodeBytes(format, kMxBlock) * kSliverCols;
}

// Fast decoding moves a code's bits into place without fixing its exponent, which leaves the value
// divided by this.
constexpr float DecodingFactor(Format format) {
  constexpr PerQuantizedFormat<float> kFactors = {0x1p-24F, 0x1p120F, 0x1p112F, 0x1p-25F};
  return kFactors[QuantizedIndex(format)];
}

// The `multiply` kernels do not scale each MX code. They keep a sum in units of the current block's
// scale, which rounds alike as long as nothing overflows or underflows. For that, `a` is multiplied
// by InputFactor, and the largest magnitude of each of its rows is zero or within these bounds.
constexpr float InputFactor(Format format) {
  return format == Format::kMxFp8 || format == Format::kMxFp8E5M2 ? 0x1p88F : 1;
}
inline constexpr float kLeastInput = 0x1p-38F;
inline constexpr float kGreatestInput = 0x1p38F;

// A weight is *regular* if it has no infinity or NaN, no value is near overflow, its scales times
// DecodingFactor are exact, and the MX scale bytes of each column differ by at most this.
inline constexpr int kMaxScaleSpread = 40;

// Integer dot products take twice an FP4 value, plus this to make it unsigned.
inline constexpr int kFp4Offset = 12;

// A row of int8 activations over one depth block, padded with zeros to whole blocks.
//   For an int8 weight: as int16, each four in the order 0, 2, 1, 3.
//   For MXFP4: 9 words for each block. Eight are its codes. The last has two int16: -kFp4Offset
//   times the sum of the words' low pairs of bytes, and of their high pairs.
using IntegerRow = std::array<uint32_t, kDepthBlock / 2>;
inline constexpr int64_t kFp4BlockWords = 9;

inline constexpr int kQuantizedMicroRows = 4;
// Up to this many rows are bound by memory. Their kernels read several slivers at once, and
// prefetch only just ahead.
inline constexpr int kStreamingRows = 2;

struct QuantizedPanel {
  const std::byte* data;  // The first sliver.
  int64_t plane_bytes;
  int64_t blocks;
  const float* col_scales;  // Of an int8 weight.
};

struct QuantizedTile {
  const void* a = nullptr;  // FP32 [rows][kDepthBlock], padded as IntegerRow is; or IntegerRows.
  QuantizedPanel b{};
  void* c = nullptr;  // [rows][kQuantizedCols]. FP32, or int32 for int8 × int8.
  bool accumulate = false;
  Range prefetch = {};  // The blocks to fetch of the panel that follows in memory.
};

struct QuantizedKernels {
  using ByRows = std::array<void (*)(const QuantizedTile&), kMicroRows>;  // Rows - 1.

  // These two stop at kQuantizedMicroRows.
  // For a regular weight. The sums are those of the FP32 kernels, to the bit.
  PerQuantizedFormat<ByRows> multiply;
  // Products of codes, times MX scales but no others. Null for FP8.
  PerQuantizedFormat<ByRows> integer;
  // For many rows of int8 × int8: rewrites a panel as int16 in twice the room, and multiplies by
  // that.
  QuantizedPanel (*widen_int8)(const QuantizedPanel& b, std::byte* memory);
  ByRows int16;
  // Writes the FP32 panel that begins at column `col` of `b`. By [format][regular].
  PerQuantizedFormat<std::array<void (*)(const QuantizedPanel& b, int64_t col, float* out), 2>>
      widen;
};

// Null if this build has no such target.
const CodecKernels* CodecKernelsFor(Target target);
const QuantizedKernels* QuantizedKernelsFor(Target target);

}  // namespace tileweave::internal
