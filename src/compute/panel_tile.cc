// The loop nest around a PanelKernel.
#include <algorithm>
#include <array>
#include <span>

#include "compute/isa.h"
#include "compute/tile_parts.h"

namespace tileweave::internal {
namespace {

// An unpacked weight is packed this many columns at a time: runs of 512 bytes, in 256 KiB of L2.
constexpr int64_t kStripCols = 128;

// The loop nest around the microkernel. For each depth block, each panel is read from memory once
// and meets all the tile's rows of A, which are in L2.
//
// Nothing waits for memory: while the kernel runs it prefetches the next panel, and during the
// first panel also the rows of A that are to be packed next.
class PanelLoop {
 public:
  PanelLoop(const Block& tile, const TileJob& job, const PanelKernel& kernel)
      : tile_(tile),
        weight_(*tile.weight),
        source_(job.source),
        sink_(job.sink),
        scratch_(job.scratch),
        panel_cols_(ActiveIsa().gemm->panel_cols),
        micro_kernels_(kernel.run),
        widens_(kernel.widens),
        a_type_(kernel.a_type),
        micro_rows_(job.micro_rows),
        a_pitch_(kDepthBlock * Width(a_type_)),
        a_(scratch_.a.Reserve<std::byte>(tile.rows.size * a_pitch_)),
        c_(scratch_.c.Reserve<float>(tile.rows.size * RoundUp(tile.cols.size, panel_cols_))) {}

  void Run() {
    for (int64_t k = 0; k < weight_.depth(); k += kDepthBlock) {
      const Range depth = {k, std::min(kDepthBlock, weight_.depth() - k)};
      for (int64_t begin = tile_.cols.begin; begin < tile_.cols.end(); begin += kStripCols) {
        MultiplyStrip(depth, {begin, std::min(kStripCols, tile_.cols.end() - begin)});
      }
    }
  }

 private:
  void MultiplyStrip(Range depth, Range strip) {
    float* widened = widens_ ? scratch_.widened.Reserve<float>(kDepthBlock * panel_cols_) : nullptr;
    if (IsQuantized(weight_.format())) {
      const QuantizedWeight quantized = weight_.quantized();
      for (int64_t col = strip.begin; col < strip.end(); col += panel_cols_) {
        quantized.Widen(depth.begin, col, *scratch_.scales.Reserve<PanelScales>(1), widened);
        MultiplyPanel(widened, depth, col);
      }
      return;
    }
    const int64_t panel_bytes = weight_.PanelBytes(depth.begin);
    const std::byte* panel = weight_.Panels(depth.begin, strip, scratch_.strip);
    int64_t col = strip.begin;
    const MicroKernel group =
        tile_.rows.size <= kGroupedRows
            ? ActiveIsa().gemm->multiply_group[Index(weight_.dtype())][tile_.rows.size - 1]
            : nullptr;
    for (; group != nullptr && col + kPanelGroup * panel_cols_ <= strip.end();
         col += kPanelGroup * panel_cols_, panel += kPanelGroup * panel_bytes)
      MultiplyGroup(group, panel, depth, col);
    for (; col < strip.end(); col += panel_cols_, panel += panel_bytes) {
      if (widens_)
        ActiveIsa().gemm->widen[Index(weight_.dtype())](panel, RoundUp(depth.size, 2), widened);
      MultiplyPanel(widens_ ? static_cast<const void*>(widened) : panel, depth, col);
    }
  }

  // The panel that follows (k, col) in this tile, if it is worth prefetching. A single micro tile
  // reads a wide panel fast enough for the hardware to prefetch it best unaided.
  std::span<const std::byte> NextPanel(int64_t k, int64_t col) const {
    col += panel_cols_;
    if (col >= tile_.cols.end()) {
      col = tile_.cols.begin;
      k += kDepthBlock;
    }
    const bool unaided = micro_rows_.count() == 1 && panel_cols_ == kMaxPanelCols;
    if (unaided || weight_.unpacked() || IsQuantized(weight_.format()) || k >= weight_.depth())
      return {};
    return {weight_.PackedPanel(k, col), static_cast<size_t>(weight_.PanelBytes(k))};
  }

  // Packs the rows of a micro tile, and returns the cache lines that the next one is packed from.
  std::span<const void* const> PackMicroRows(int64_t index, Range depth) {
    const Range rows = micro_rows_[index];
    PackRows(
        source_, {tile_.rows.begin + rows.begin, rows.size}, depth,
        {a_ + rows.begin * a_pitch_, a_type_, rows.size, RoundUp(depth.size, 2), kDepthBlock, 1});
    if (index + 1 == micro_rows_.count()) return {};
    size_t count = 0;
    const Range next = {tile_.rows.begin + rows.end(), micro_rows_[index + 1].size};
    ForEachRunOf(source_, next, [&](const Activations& run, int64_t /*offset*/) {
      const Activations part = run.Cols(depth.begin, depth.size);
      const ConstMatrixView view = part.quantized() ? part.code_bytes() : part.floats();
      const int64_t bytes = view.cols * Width(view.dtype);
      for (int64_t row = 0; row < view.rows && view.col_stride == 1; ++row) {
        const auto* begin = static_cast<const std::byte*>(view.At(row, 0));
        for (int64_t at = 0; at < bytes; at += kLine) a_lines_[count++] = begin + at;
      }
    });
    return std::span(a_lines_).first(count);
  }

  void MultiplyGroup(MicroKernel kernel, const void* panels, Range depth, int64_t col) {
    const int64_t rows = tile_.rows.size;
    float* sums = c_ + (col - tile_.cols.begin) * rows;
    if (col == tile_.cols.begin) PackMicroRows(0, depth);
    kernel({.a = a_,
            .b = panels,
            .c = sums,
            .depth = RoundUp(depth.size, 2),
            .accumulate = depth.begin > 0});
    for (int64_t i = 0; i < kPanelGroup && depth.end() == weight_.depth(); ++i) {
      sink_.Store(tile_.rows.begin, col + i * panel_cols_,
                  ConstMatrixView::RowMajor(sums + i * rows * panel_cols_, DType::kFp32, rows,
                                            panel_cols_));
    }
  }

  void MultiplyPanel(const void* panel, Range depth, int64_t col) {
    MicroTile micro = {.b = panel, .depth = RoundUp(depth.size, 2), .accumulate = depth.begin > 0};
    const std::span<const std::byte> next = NextPanel(depth.begin, col);
    const int64_t groups = std::max<int64_t>(micro.depth / kPrefetchDepth, 1);
    const int64_t lines_per_group = CeilDiv(std::ssize(next) / kLine, groups * micro_rows_.count());
    const int64_t cols = std::min(panel_cols_, tile_.cols.end() - col);
    // With a single depth block nothing is carried over, and one micro tile of C serves for all.
    const bool carried = weight_.depth() > kDepthBlock;
    float* sums = c_ + (col - tile_.cols.begin) * tile_.rows.size;
    for (int64_t i = 0; i < micro_rows_.count(); ++i) {
      const Range rows = micro_rows_[i];
      const int64_t prefetched = i * groups * lines_per_group * kLine;
      micro.a = a_ + rows.begin * a_pitch_;
      micro.c = carried ? sums + rows.begin * panel_cols_ : c_;
      micro.prefetch = next.data() + std::min(prefetched, std::ssize(next));
      micro.prefetch_lines = prefetched < std::ssize(next) ? lines_per_group : 0;
      if (col == tile_.cols.begin) micro.prefetch_also = PackMicroRows(i, depth);
      (*micro_kernels_)[rows.size - 1](micro);
      if (depth.end() < weight_.depth()) continue;
      sink_.Store(tile_.rows.begin + rows.begin, col,
                  {micro.c, DType::kFp32, rows.size, cols, panel_cols_, 1});
    }
  }

  static constexpr auto kLine = static_cast<int64_t>(kCacheLine);

  const Block& tile_;
  const Weight& weight_;
  const Source& source_;
  Sink& sink_;
  Scratch& scratch_;
  int64_t panel_cols_;
  const MicroKernels* micro_kernels_;
  bool widens_;
  DType a_type_;
  MicroRows micro_rows_;
  int64_t a_pitch_;
  std::byte* a_;  // [rows][kDepthBlock]
  float* c_;      // [panels][rows][panel_cols]
  std::array<const void*, kMicroRows * kDepthBlock * sizeof(float) / kCacheLine> a_lines_;
};

// Multiplies a few rows by an unpacked weight without copying it. Returns how many of the tile's
// first columns it did: none if this does not apply, and otherwise all the whole panels.
int64_t MultiplyInPlace(const Block& tile, const Source& source, Sink& sink, Scratch& scratch) {
  const std::optional<ConstMatrixView> b = tile.weight->unpacked();
  const int64_t rows = tile.rows.size;
  const int64_t cols = RoundDown(tile.cols.size, ActiveIsa().gemm->panel_cols);
  if (!b || rows > kInPlaceRows || cols == 0) return 0;
  const bool by_rows = b->col_stride == 1;
  if (!by_rows && b->row_stride != 1) return 0;

  const int64_t padded = RoundUp(b->rows, kDepthBlock);
  auto* a = scratch.a.Reserve<float>(rows * padded);
  auto* c = scratch.c.Reserve<float>(2 * rows * cols);
  PackRows(source, tile.rows, {0, b->rows}, MatrixView::RowMajor(a, DType::kFp32, rows, padded));
  const WeightKernels& kernels = *ActiveIsa().weight;
  const auto kernel = (by_rows ? kernels.in_place_rows : kernels.in_place_cols)[Index(b->dtype)];
  kernel(a, padded, rows,
         {b->At(0, tile.cols.begin), by_rows ? b->row_stride : b->col_stride, b->rows, cols}, c,
         c + rows * cols);
  sink.Store(tile.rows.begin, tile.cols.begin,
             ConstMatrixView::RowMajor(c, DType::kFp32, rows, cols));
  return cols;
}

}  // namespace

bool RunTile(const TileJob& job, const PanelKernel& kernel) {
  const Block& tile = job.tile;
  const int64_t done = MultiplyInPlace(tile, job.source, job.sink, job.scratch);
  const Block rest = {tile.rows, {tile.cols.begin + done, tile.cols.size - done}, tile.weight};
  if (rest.cols.size > 0) PanelLoop(rest, job, kernel).Run();
  return true;
}

}  // namespace tileweave::internal
