// The loop nest around the kernels that read quantized panels.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/float_mode.h"
#include "compute/isa.h"
#include "compute/quantize.h"
#include "compute/tile.h"
#include "compute/tile_parts.h"

namespace tileweave::internal {
namespace {

// Every micro tile decodes the weight again, which beyond this costs more than widening it once.
constexpr int64_t kDecodeInRegistersRows = int64_t{2} * kQuantizedMicroRows;

// Products of int8 are at most 2^14, so a longer sum could overflow int32.
constexpr int64_t kMaxInt8Depth = (int64_t{1} << 17) - 1;

void PackIntegerRow(const void* codes, int64_t count, Format weight, IntegerRow& row) {
  const int64_t padded = RoundUp(count, kMxBlock);
  std::array<int8_t, kDepthBlock> x;
  std::memcpy(x.data(), codes, count);
  std::fill(x.data() + count, x.data() + padded, 0);
  const auto join = [](int low, int high) {
    return static_cast<uint32_t>((low & 0xFFFF) | high << 16);
  };
  if (weight == Format::kInt8) {
    for (int64_t k = 0; k < padded; k += 4) {
      row[k / 2] = join(x[k], x[k + 2]);
      row[k / 2 + 1] = join(x[k + 1], x[k + 3]);
    }
    return;
  }
  for (int64_t first = 0; first < padded; first += kMxBlock) {
    uint32_t* words = &row[first / kMxBlock * kFp4BlockWords];
    std::memcpy(words, &x[first], kMxBlock);
    int low = 0;
    int high = 0;
    for (int64_t k = first; k < first + kMxBlock; k += 4) {
      low += x[k] + x[k + 1];
      high += x[k + 2] + x[k + 3];
    }
    words[kFp4BlockWords - 1] = join(-kFp4Offset * low, -kFp4Offset * high);
  }
}

class QuantizedLoop {
 public:
  QuantizedLoop(const Block& tile, const Source& source, Sink& sink, Scratch& scratch, bool integer)
      : tile_(tile),
        weight_(*tile.weight),
        panels_(weight_.quantized()),
        source_(source),
        sink_(sink),
        scratch_(scratch),
        integer_(integer),
        widens_(integer && weight_.format() == Format::kInt8 &&
                tile.rows.size > kDecodeInRegistersRows),
        micro_rows_(tile.rows.size, widens_ ? kMicroRows : kQuantizedMicroRows),
        c_(scratch.c.Reserve<float>(tile.rows.size * RoundUp(tile.cols.size, kQuantizedCols))),
        row_scales_(scratch.strip.Reserve<float>(tile.rows.size)) {}

  bool Run() {
    const int64_t rows = tile_.rows.size;
    const float* floats = integer_ ? nullptr : PackFloats();
    if (!integer_ && floats == nullptr) return false;
    for (int64_t k = 0; k < weight_.depth(); k += kDepthBlock) {
      const Range depth = {k, std::min(kDepthBlock, weight_.depth() - k)};
      const void* a = integer_ ? static_cast<const void*>(PackIntegers(depth)) : floats + k * rows;
      for (int64_t col = tile_.cols.begin; col < tile_.cols.end(); col += kQuantizedCols)
        MultiplyPanel(static_cast<const std::byte*>(a), depth, col);
    }
    return true;
  }

 private:
  // All depth blocks, one after another. Null if a row is outside the kernels' bounds.
  const float* PackFloats() {
    const int64_t rows = tile_.rows.size;
    auto* all = scratch_.a.Reserve<float>(rows * RoundUp(weight_.depth(), kDepthBlock));
    const float factor = InputFactor(weight_.format());
    std::array<uint32_t, kDecodeInRegistersRows> largest{};
    for (int64_t k = 0; k < weight_.depth(); k += kDepthBlock) {
      const Range depth = {k, std::min(kDepthBlock, weight_.depth() - k)};
      const int64_t padded = RoundUp(depth.size, kMxBlock);
      PackRows(source_, tile_.rows, depth,
               {all + k * rows, DType::kFp32, rows, padded, kDepthBlock, 1});
      for (int64_t row = 0; row < rows; ++row) {
        float* values = all + k * rows + row * kDepthBlock;
        largest[row] = std::max(largest[row], ActiveIsa().codec->largest(values, padded));
        for (int64_t i = 0; factor != 1 && i < padded; ++i) values[i] *= factor;
      }
    }
    const auto within = [](uint32_t bits) {
      return bits == 0 || (std::bit_cast<float>(bits) >= kLeastInput &&
                           std::bit_cast<float>(bits) <= kGreatestInput);
    };
    return std::ranges::all_of(largest, within) ? all : nullptr;
  }

  const IntegerRow* PackIntegers(Range depth) {
    auto* rows = scratch_.a.Reserve<IntegerRow>(tile_.rows.size);
    ForEachRunOf(source_, tile_.rows, [&](const Activations& run, int64_t offset) {
      for (int64_t row = 0; row < run.rows(); ++row) {
        PackIntegerRow(run.code_bytes().At(row, depth.begin), depth.size, weight_.format(),
                       rows[offset + row]);
        row_scales_[offset + row] = Int8Scale(run, row);
      }
    });
    return rows;
  }

  void MultiplyPanel(const std::byte* a, Range depth, int64_t col) {
    const QuantizedKernels& all = *ActiveIsa().quantized;
    const auto& kernels =
        widens_ ? all.int16
                : (integer_ ? all.integer : all.multiply)[QuantizedIndex(weight_.format())];
    QuantizedTile micro = {.b = panels_.Panel(depth.begin, col), .accumulate = depth.begin > 0};
    if (widens_)
      micro.b = all.widen_int8(
          micro.b, scratch_.widened.Reserve<std::byte>(2 * kDepthBlock * kQuantizedCols));
    for (int64_t i = 0; i < micro_rows_.count(); ++i) {
      const Range rows = micro_rows_[i];
      float* sums = c_ + (col - tile_.cols.begin) * tile_.rows.size + rows.begin * kQuantizedCols;
      micro.a = a + rows.begin * (integer_ ? sizeof(IntegerRow) : kDepthBlock * sizeof(float));
      micro.c = sums;
      if (tile_.rows.size > kStreamingRows && !widens_)
        micro.prefetch = SplitEvenly(micro.b.blocks, micro_rows_.count(), i);
      kernels[rows.size - 1](micro);
      if (depth.end() < weight_.depth()) continue;
      for (int64_t row = 0; integer_ && row < rows.size; ++row)
        ApplyScales(row_scales_[rows.begin + row], micro.b.col_scales, sums + row * kQuantizedCols);
      sink_.Store(tile_.rows.begin + rows.begin, col,
                  {sums, DType::kFp32, rows.size, std::min(kQuantizedCols, tile_.cols.end() - col),
                   kQuantizedCols, 1});
    }
  }

  // Sums are int32 if the columns have scales, and otherwise those of doubled FP4 values.
  static void ApplyScales(float row_scale, const float* col_scales, float* sums) {
    if (col_scales == nullptr) {
      for (int64_t i = 0; i < kQuantizedCols; ++i) sums[i] = sums[i] * 0.5F * row_scale;
      return;
    }
    std::array<int32_t, kQuantizedCols> whole;
    std::memcpy(whole.data(), sums, sizeof(whole));
    for (int64_t i = 0; i < kQuantizedCols; ++i)
      sums[i] = static_cast<float>(whole[i]) * row_scale * col_scales[i];
  }

  const Block& tile_;
  const Weight& weight_;
  QuantizedWeight panels_;
  const Source& source_;
  Sink& sink_;
  Scratch& scratch_;
  bool integer_;
  bool widens_;  // Each panel is first rewritten as int16.
  MicroRows micro_rows_;
  float* c_;  // [panels][rows][kQuantizedCols]
  float* row_scales_;
};

}  // namespace

bool MultipliesIntegers(Format activations, const Weight& weight) {
  return activations == Format::kInt8 &&
         (weight.format() == Format::kMxFp4 ||
          (weight.format() == Format::kInt8 && weight.depth() <= kMaxInt8Depth));
}

bool TryQuantizedTile(const Block& tile, const Source& source, Sink& sink, Scratch& scratch) {
  const Weight& weight = *tile.weight;
  if (!IsQuantized(weight.format())) return false;
  const bool integer = MultipliesIntegers(source.Rows({tile.rows.begin, 1}).format(), weight);
  if (!integer && (tile.rows.size > kDecodeInRegistersRows || !weight.quantized().regular()))
    return false;
  const DefaultFloatMode mode;
  return QuantizedLoop(tile, source, sink, scratch, integer).Run();
}

}  // namespace tileweave::internal
