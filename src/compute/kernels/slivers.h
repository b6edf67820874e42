#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "base/arithmetic.h"
#include "base/format.h"
#include "compute/kernels/kernels.h"

// How every quantized weight is laid out, on every ISA. Its kernels need a DefaultFloatMode.
//
// A *quantized panel* holds up to kDepthBlock rows of kQuantizedCols columns, padded with zeros to
// *steps* of kStep rows. It is four *slivers* of 16 columns, which lie in four planes far apart:
// DRAM gives a quarter more to several streams than to one.
//
// A sliver begins with its records, padded to a cache line. Each half, word or byte of a record is
// followed by that of the next column. A record that serves a whole row is in all of its slivers.
//
// Then come the codes: for each step, as many lines as a code has bits. A line has a 32-bit word
// for each column. A *quad* is four rows, one in each byte of a word. Byte j of those lines, first
// to last, is one string of bits that holds row j of each quad in turn.
namespace tileweave::internal {

inline constexpr int64_t kStep = 32;
inline constexpr int kQuadsPerStep = kStep / 4;
inline constexpr int64_t kQuantizedCols = kMaxPanelCols;
inline constexpr int64_t kSliverCols = kCacheLine / 4;
inline constexpr int64_t kSlivers = kQuantizedCols / kSliverCols;

// Up to this many rows are bound by memory. Their kernels read several slivers at once.
inline constexpr int kStreamingRows = 2;

struct QuantizedPanel {
  Format format;
  const std::byte* data;  // The first sliver.
  int64_t plane_bytes;
  int64_t sliver_bytes;
  int64_t record_bytes;  // Of a sliver, with the padding.
  int64_t records;       // Of a column.
  int64_t steps;
};

// Kernels apply a scale to this many rows at a time, and repeat that of a larger group.
constexpr int GroupRows(Format format) {
  const FormatTraits& traits = TraitsOf(format);
  return traits.block == 0 ? kStep : std::min<int>(traits.block / traits.record().groups, kStep);
}

// A panel's records, decoded: for each GroupRows of a sliver, its scales and then its offsets.
struct alignas(kCacheLine) PanelScales {
  static constexpr int64_t kGroupPitch = 2 * kSliverCols;
  // One more, to keep the slivers out of each other's sets of the cache.
  static constexpr int64_t kSliverPitch = (kDepthBlock / 16 + 1) * kGroupPitch;

  static constexpr int64_t At(int64_t col) {
    return col / kSliverCols * kSliverPitch + col % kSliverCols;
  }

  std::array<float, kSlivers * kSliverPitch> values;
};

// Integer kernels take this from each unsigned code, so that their sums fit 16 bits for longer.
constexpr int CenterOf(Format format) {
  const FormatTraits& traits = TraitsOf(format);
  return traits.codes == CodeKind::kUnsigned && traits.bits() > 4 ? 1 << (traits.bits() - 1)
                                                                  : traits.zero;
}

// Fast decoding moves a code's bits into place without fixing its exponent, which leaves the value
// divided by this.
constexpr float DecodingFactor(CodeKind kind) {
  if (IsFp8(kind)) return kind == CodeKind::kE4M3 ? 0x1p120F : 0x1p112F;
  return kind == CodeKind::kE2M1 ? 0x1p-25F : 0x1p-24F;
}

// Whether that factor can go into the scales, as it can where a record is one plain scale.
constexpr bool DecodesFast(Format format) {
  const FormatTraits& traits = TraitsOf(format);
  return traits.for_weights &&
         (traits.scales == ScaleKind::kE8M0 || traits.scales == ScaleKind::kFp32);
}

// Such a weight is *regular* if it has no infinity or NaN, no value is near overflow, its scales
// times DecodingFactor are exact, and the E8M0 scales of each column differ by at most this.
inline constexpr int kMaxScaleSpread = 40;

struct SliverKernels {
  // For integer kernels, every offset is one to add to scale × (code - CenterOf).
  using DecodeScales = void (*)(const QuantizedPanel& b, Range cols, bool for_integers,
                                PanelScales& out);
  // Writes the FP32 panel that begins at column `col` of `b`.
  using Widen = void (*)(const QuantizedPanel& b, const PanelScales& scales, int64_t col,
                         float* out);

  std::array<DecodeScales, kNumFormats> decode_scales;
  std::array<std::array<Widen, 2>, kNumFormats> widen;  // By whether the weight is regular.
};

// Null if this build has no such target.
const SliverKernels* SliverKernelsFor(Target target);

}  // namespace tileweave::internal
