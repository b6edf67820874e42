#include "compute/tile.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "base/buffer.h"
#include "compute/convert.h"
#include "compute/isa.h"

namespace tileweave::internal {
namespace {

// Up to this many rows, narrow weights are widened in registers by every microkernel call. Beyond
// it, widening each panel once is cheaper.
constexpr int64_t kWidenInRegistersRows = 3 * kWideningMicroRows;

// An unpacked weight is packed this many columns at a time: runs of 512 bytes, in 256 KiB of L2.
constexpr int64_t kStripCols = 128;

struct Scratch {
  Buffer a;
  Buffer c;
  Buffer strip;
  Buffer widened;
};

// Copies columns `depth` of the source's `rows` to `to`, and zeroes the rest of each row of `to`.
void PackRows(const Source& source, Range rows, Range depth, const MatrixView& to) {
  for (int64_t done = 0; done < rows.size;) {
    const ConstMatrixView run = source.Rows({rows.begin + done, rows.size - done});
    Convert(run.Slice(0, run.rows, depth.begin, depth.size),
            to.Slice(done, run.rows, 0, depth.size));
    done += run.rows;
  }
  for (int64_t row = 0; row < rows.size && to.cols > depth.size; ++row) {
    std::memset(to.At(row, depth.size), 0, (to.cols - depth.size) * SizeOf(to.dtype));
  }
}

// The loop nest around the microkernel. For each depth block, each panel is read from memory once
// and meets all the tile's rows of A, which are in L2.
//
// Nothing waits for memory: while the kernel runs it prefetches the next panel, and during the
// first panel also the rows of A that are to be packed next.
class PanelLoop {
 public:
  PanelLoop(const Block& tile, const Source& source, Sink& sink, Scratch& scratch)
      : tile_(tile),
        weight_(*tile.weight),
        source_(source),
        sink_(sink),
        scratch_(scratch),
        panel_cols_(ActiveIsa().gemm->panel_cols) {
    const GemmKernels& kernels = *ActiveIsa().gemm;
    const DType format = weight_.dtype();
    int64_t micro_rows = kMicroRows;
    micro_kernels_ = &kernels.multiply[Index(DType::kFp32)];
    if (format == DType::kBf16 && kernels.dot[0] != nullptr &&
        source.Rows({tile.rows.begin, 1}).dtype == DType::kBf16) {
      micro_kernels_ = &kernels.dot;
      a_type_ = DType::kBf16;
    } else if (format != DType::kFp32 && tile.rows.size <= kWidenInRegistersRows) {
      micro_kernels_ = &kernels.multiply[Index(format)];
      micro_rows = kWideningMicroRows;
    } else {
      widen_ = kernels.widen[Index(format)];
    }
    micro_tiles_ = CeilDiv(tile.rows.size, micro_rows);
    short_rows_ = tile.rows.size / micro_tiles_;
    a_pitch_ = kDepthBlock * Width(a_type_);
    a_ = scratch.a.Reserve<std::byte>(tile.rows.size * a_pitch_);
    c_ = scratch.c.Reserve<float>(tile.rows.size * RoundUp(tile.cols.size, panel_cols_));
  }

  void Run() {
    for (int64_t k = 0; k < weight_.depth(); k += kDepthBlock) {
      const Range depth = {k, std::min(kDepthBlock, weight_.depth() - k)};
      const int64_t panel_bytes = weight_.PanelBytes(k);
      for (int64_t begin = tile_.cols.begin; begin < tile_.cols.end(); begin += kStripCols) {
        const Range strip = {begin, std::min(kStripCols, tile_.cols.end() - begin)};
        const std::byte* panel = weight_.Panels(k, strip, scratch_.strip);
        for (int64_t col = begin; col < strip.end(); col += panel_cols_, panel += panel_bytes) {
          MultiplyPanel(panel, depth, col);
        }
      }
    }
  }

 private:
  // The rows of micro tile `index`, counted within the tile. All have about the same number.
  Range MicroRows(int64_t index) const {
    const int64_t taller = tile_.rows.size - short_rows_ * micro_tiles_;
    return {index * short_rows_ + std::min(index, taller), short_rows_ + (index < taller ? 1 : 0)};
  }

  // The panel that follows (k, col) in this tile, if it is worth prefetching. A single micro tile
  // reads memory in order, which the hardware prefetches best unaided.
  std::span<const std::byte> NextPanel(int64_t k, int64_t col) const {
    col += panel_cols_;
    if (col >= tile_.cols.end()) {
      col = tile_.cols.begin;
      k += kDepthBlock;
    }
    if (micro_tiles_ == 1 || weight_.unpacked() || k >= weight_.depth()) return {};
    return {weight_.PackedPanel(k, col), static_cast<size_t>(weight_.PanelBytes(k))};
  }

  // Packs the rows of a micro tile, and returns the cache lines that the next one is packed from.
  std::span<const void* const> PackMicroRows(int64_t index, Range depth) {
    const Range rows = MicroRows(index);
    PackRows(
        source_, {tile_.rows.begin + rows.begin, rows.size}, depth,
        {a_ + rows.begin * a_pitch_, a_type_, rows.size, RoundUp(depth.size, 2), kDepthBlock, 1});
    if (index + 1 == micro_tiles_) return {};
    const ConstMatrixView next =
        source_.Rows({tile_.rows.begin + rows.end(), MicroRows(index + 1).size});
    size_t count = 0;
    const int64_t bytes = depth.size * Width(next.dtype);
    for (int64_t row = 0; row < next.rows && next.col_stride == 1; ++row) {
      const auto* begin = static_cast<const std::byte*>(next.At(row, depth.begin));
      for (int64_t at = 0; at < bytes; at += kLine) a_lines_[count++] = begin + at;
    }
    return std::span(a_lines_).first(count);
  }

  void MultiplyPanel(const std::byte* panel, Range depth, int64_t col) {
    MicroTile micro = {.b = panel, .depth = RoundUp(depth.size, 2), .accumulate = depth.begin > 0};
    if (widen_ != nullptr) {
      auto* widened = scratch_.widened.Reserve<float>(kDepthBlock * panel_cols_);
      widen_(panel, micro.depth, widened);
      micro.b = widened;
    }
    const std::span<const std::byte> next = NextPanel(depth.begin, col);
    const int64_t groups = std::max<int64_t>(micro.depth / kPrefetchDepth, 1);
    const int64_t lines_per_group = CeilDiv(std::ssize(next) / kLine, groups * micro_tiles_);
    const int64_t cols = std::min(panel_cols_, tile_.cols.end() - col);
    // With a single depth block nothing is carried over, and one micro tile of C serves for all.
    const bool carried = weight_.depth() > kDepthBlock;
    float* sums = c_ + (col - tile_.cols.begin) * tile_.rows.size;
    for (int64_t i = 0; i < micro_tiles_; ++i) {
      const Range rows = MicroRows(i);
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
  void (*widen_)(const void*, int64_t, float*) = nullptr;
  DType a_type_ = DType::kFp32;
  int64_t micro_tiles_;
  int64_t short_rows_;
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

void StoreZeros(const Block& tile, Sink& sink, Scratch& scratch) {
  auto* zeros = scratch.c.Reserve<float>(tile.cols.size);
  std::fill_n(zeros, tile.cols.size, 0.0F);
  sink.Store(tile.rows.begin, tile.cols.begin,
             {zeros, DType::kFp32, tile.rows.size, tile.cols.size, 0, 1});
}

}  // namespace

int64_t MaxTileRows() {
  // Packed A takes up to half of L2. The rest is for two panels and the passing tiles of C.
  constexpr int64_t kRowBytes = kDepthBlock * sizeof(float);
  return std::clamp<int64_t>(L2CacheBytes() / 2 / kRowBytes, 96, 256);
}

int64_t MaxTileCols(int64_t rows) {
  // The sums of a tile are revisited once per depth block, from L3 if they are this large.
  constexpr int64_t kMaxSums = 2 * kMiB / sizeof(float);
  return RoundDown(std::min<int64_t>(kMaxSums / rows, 8192), kMaxPanelCols);
}

void ComputeTile(const Block& tile, const Source& source, Sink& sink) {
  thread_local Scratch scratch;
  if (tile.weight->depth() == 0) {
    StoreZeros(tile, sink, scratch);
    return;
  }
  const int64_t done = MultiplyInPlace(tile, source, sink, scratch);
  const Block rest = {tile.rows, {tile.cols.begin + done, tile.cols.size - done}, tile.weight};
  if (rest.cols.size > 0) PanelLoop(rest, source, sink, scratch).Run();
}

}  // namespace tileweave::internal
