#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/format.h"

// Takes a quantized row apart, and puts it together, as its FormatTraits say. Not vectorized by
// hand: it serves packing and conversion, and is the reference for the kernels.
namespace tileweave::internal {

// The integers that 4-bit codes stand for.
using CodeTable = std::array<int8_t, 16>;
constexpr CodeTable TableOf(CodeKind kind) {
  if (kind == CodeKind::kNonlinear)
    return {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  return {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
}

inline constexpr int kMaxBlock = 256;
inline constexpr int kMaxGroups = 16;

// `count`, rounded up to what ReadCodes writes and WriteCodes reads.
constexpr int64_t PaddedCount(Format format, int64_t count) {
  const FormatTraits& traits = TraitsOf(format);
  const int64_t unit = traits.interleaved ? traits.block : kMxBlock;
  return (count + unit - 1) / unit * unit;
}

// Between the first `count` codes of a row, and a byte for each. The padding reads as zeros.
void ReadCodes(Format format, const void* row, int64_t count, uint8_t* codes);
void WriteCodes(Format format, const uint8_t* codes, int64_t count, void* row);

// Between the records of a row's first `count` values, and those records one after another.
void ReadRecords(const ConstQuantizedView& row, int64_t count, std::byte* records);
void WriteRecords(const std::byte* records, int64_t count, const QuantizedView& row);

struct Scale {
  float scale;
  float offset;
};

// Writes one Scale for each of the record's groups.
void DecodeScales(ScaleKind kind, const std::byte* record, Scale* groups);

// The values of the first `count` codes that these records scale. Both arrays are padded.
void DecodeValues(Format format, const uint8_t* codes, const std::byte* records, int64_t count,
                  float* values);

}  // namespace tileweave::internal
