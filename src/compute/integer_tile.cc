// The loop nest around an IntegerKernel. Each strip of a panel is read from memory once, and stays
// in L1 while it meets all the tile's rows of A, which are in L2.
#include <algorithm>
#include <array>
#include <cstring>

#include "base/float_mode.h"
#include "compute/isa.h"
#include "compute/tile_parts.h"

namespace tileweave::internal {
namespace {

class IntegerLoop {
 public:
  IntegerLoop(const TileJob& job, const IntegerKernel& kernel)
      : job_(job),
        tile_(job.tile),
        kernel_(kernel),
        weight_(tile_.weight->quantized()),
        decode_scales_(ActiveIsa().sliver->decode_scales[Index(tile_.weight->format())]),
        scales_(*job.scratch.scales.Reserve<PanelScales>(1)),
        a_(job.scratch.a.Reserve<std::byte>(tile_.rows.size * kernel.row_bytes)),
        strip_(job.scratch.widened.Reserve<std::byte>(2 * kDepthBlock * kernel.strip_cols)),
        c_(job.scratch.c.Reserve<float>(tile_.rows.size *
                                        RoundUp(tile_.cols.size, kQuantizedCols))),
        row_scales_(job.scratch.strip.Reserve<float>(tile_.rows.size)) {}

  void Run() {
    for (int64_t k = 0; k < tile_.weight->depth(); k += kDepthBlock) {
      const Range depth = {k, std::min(kDepthBlock, tile_.weight->depth() - k)};
      PackA(depth);
      IntegerTile micro = {.b = weight_.Panel(k, tile_.cols.begin),
                           .strip = strip_,
                           .scales = &scales_,
                           .accumulate = k > 0};
      for (int64_t col = tile_.cols.begin; col < tile_.cols.end(); col += kQuantizedCols) {
        float* sums = c_ + (col - tile_.cols.begin) * tile_.rows.size;
        const int64_t cols = std::min(kQuantizedCols, tile_.cols.end() - col);
        for (micro.col = 0; micro.col < cols; micro.col += kernel_.strip_cols)
          MultiplyStrip(micro, sums);
        if (depth.end() == tile_.weight->depth()) Finish(micro.b, col, sums);
        micro.b.data += micro.b.sliver_bytes;
      }
    }
  }

 private:
  void PackA(Range depth) {
    std::array<float, kDepthBlock / kStep> scales;
    ForEachRunOf(job_.source, tile_.rows, [&](const Activations& run, int64_t offset) {
      const ConstQuantizedView part = run.Cols(depth.begin, depth.size).codes();
      const bool has_one_scale = TraitsOf(part.format).block == 0;
      for (int64_t row = 0; row < part.rows; ++row) {
        std::memcpy(scales.data(),
                    static_cast<const std::byte*>(part.scales) + row * part.scale_stride,
                    ScaleBytes(part.format, part.cols));
        if (has_one_scale) scales.fill(row_scales_[offset + row] = scales[0]);
        const auto* codes = static_cast<const int8_t*>(part.codes) + row * part.code_stride;
        for (int64_t at = 0; row + 2 < part.rows && at < part.cols; at += kCacheLine)
          __builtin_prefetch(codes + 2 * part.code_stride + at);
        kernel_.pack_a({codes, part.cols, scales}, a_ + (offset + row) * kernel_.row_bytes);
      }
    });
  }

  void MultiplyStrip(IntegerTile& micro, float* sums) {
    const QuantizedPanel& b = micro.b;
    const MicroRows& micro_rows = job_.micro_rows;
    if (kernel_.scaled) decode_scales_(b, {micro.col, kernel_.strip_cols}, true, scales_);
    if (kernel_.unpack_b != nullptr) kernel_.unpack_b(b, micro.col, strip_);
    // The first micro tiles fetch the same strip of the panel that follows.
    const int64_t lines = b.sliver_bytes / static_cast<int64_t>(kCacheLine);
    const int64_t each = CeilDiv(lines, b.steps * micro_rows.count());
    const std::byte* next = b.data + micro.col / kSliverCols * b.plane_bytes + b.sliver_bytes;
    for (int64_t i = 0; i < micro_rows.count(); ++i) {
      const Range rows = micro_rows[i];
      const int64_t fetched = i * b.steps * each;
      micro.a = a_ + rows.begin * kernel_.row_bytes;
      micro.c = sums + rows.begin * kQuantizedCols;
      micro.prefetch = next + std::min(fetched, lines) * kCacheLine;
      micro.prefetch_lines = fetched < lines ? each : 0;
      kernel_.run[rows.size - 1](micro);
    }
  }

  void Finish(const QuantizedPanel& b, int64_t col, float* sums) {
    if (!kernel_.scaled) decode_scales_(b, {0, kQuantizedCols}, true, scales_);
    for (int64_t i = 0; i < job_.micro_rows.count(); ++i) {
      const Range rows = job_.micro_rows[i];
      for (int64_t row = rows.begin; !kernel_.scaled && row < rows.end(); ++row)
        ApplyScales(row_scales_[row], sums + row * kQuantizedCols);
      job_.Store(rows, col, sums + rows.begin * kQuantizedCols, kQuantizedCols);
    }
  }

  void ApplyScales(float row_scale, float* sums) const {
    std::array<int32_t, kQuantizedCols> whole;
    std::memcpy(whole.data(), sums, sizeof(whole));
    for (int64_t first = 0; first < kQuantizedCols; first += kSliverCols) {
      const float* col_scales = &scales_.values[PanelScales::At(first)];
      for (int64_t i = 0; i < kSliverCols; ++i)
        sums[first + i] = static_cast<float>(whole[first + i]) * row_scale * col_scales[i];
    }
  }

  const TileJob& job_;
  const Block& tile_;
  const IntegerKernel& kernel_;
  QuantizedWeight weight_;
  SliverKernels::DecodeScales decode_scales_;
  PanelScales& scales_;
  std::byte* a_;
  std::byte* strip_;
  float* c_;  // [panels][rows][kQuantizedCols]
  float* row_scales_;
};

}  // namespace

bool RunTile(const TileJob& job, const IntegerKernel& kernel) {
  const DefaultFloatMode mode;
  IntegerLoop(job, kernel).Run();
  return true;
}

}  // namespace tileweave::internal
