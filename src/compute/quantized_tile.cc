// The loop nest around the kernels that read quantized panels.
#include <algorithm>
#include <array>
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
        source_(source),
        sink_(sink),
        integer_(integer),
        kernels_((integer ? ActiveIsa().quantized->integer
                          : ActiveIsa().quantized->multiply)[QuantizedIndex(weight_.format())]),
        micro_rows_(tile.rows.size, kQuantizedMicroRows),
        a_pitch_(integer ? sizeof(IntegerRow) : kDepthBlock * sizeof(float)),
        a_(scratch.a.Reserve<std::byte>(tile.rows.size * a_pitch_)),
        c_(scratch.c.Reserve<float>(tile.rows.size * RoundUp(tile.cols.size, kQuantizedCols))),
        row_scales_(scratch.strip.Reserve<float>(tile.rows.size)) {}

  void Run() {
    for (int64_t k = 0; k < weight_.depth(); k += kDepthBlock) {
      const Range depth = {k, std::min(kDepthBlock, weight_.depth() - k)};
      PackActivations(depth);
      for (int64_t col = tile_.cols.begin; col < tile_.cols.end(); col += kQuantizedCols)
        MultiplyPanel(depth, col);
    }
  }

 private:
  void PackActivations(Range depth) {
    if (!integer_) {
      return PackRows(
          source_, tile_.rows, depth,
          {a_, DType::kFp32, tile_.rows.size, RoundUp(depth.size, kMxBlock), kDepthBlock, 1});
    }
    ForEachRunOf(source_, tile_.rows, [&](const Activations& run, int64_t offset) {
      for (int64_t row = 0; row < run.rows(); ++row) {
        PackIntegerRow(run.code_bytes().At(row, depth.begin), depth.size, weight_.format(),
                       reinterpret_cast<IntegerRow*>(a_)[offset + row]);
        row_scales_[offset + row] = Int8Scale(run, row);
      }
    });
  }

  void MultiplyPanel(Range depth, int64_t col) {
    QuantizedTile micro = {.b = weight_.quantized().Panel(depth.begin, col),
                           .accumulate = depth.begin > 0};
    const std::span<const std::byte> next =
        weight_.Following(depth.begin, col, tile_.cols, kQuantizedCols);
    // One row reads memory in order, which the hardware prefetches best unaided.
    micro.prefetch_bytes = tile_.rows.size == 1 ? 0 : std::ssize(next) / micro_rows_.count();
    for (int64_t i = 0; i < micro_rows_.count(); ++i) {
      const Range rows = micro_rows_[i];
      float* sums = c_ + (col - tile_.cols.begin) * tile_.rows.size + rows.begin * kQuantizedCols;
      micro.a = a_ + rows.begin * a_pitch_;
      micro.c = sums;
      micro.prefetch = next.data() + i * micro.prefetch_bytes;
      kernels_[rows.size - 1](micro);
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
  const Source& source_;
  Sink& sink_;
  bool integer_;
  const QuantizedKernels::ByRows& kernels_;
  MicroRows micro_rows_;
  size_t a_pitch_;
  std::byte* a_;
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
  QuantizedLoop(tile, source, sink, scratch, integer).Run();
  return true;
}

}  // namespace tileweave::internal
