#include "compute/tile.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "compute/formats/quantize.h"
#include "compute/isa.h"
#include "compute/microkernels.h"
#include "compute/tile_parts.h"

namespace tileweave::internal {
namespace {

void StoreZeros(const Block& tile, Sink& sink, Scratch& scratch) {
  auto* zeros = scratch.c.Reserve<float>(tile.cols.size);
  std::fill_n(zeros, tile.cols.size, 0.0F);
  sink.Store(tile.rows.begin, tile.cols.begin,
             {zeros, DType::kFp32, tile.rows.size, tile.cols.size, 0, 1});
}

// A tile's rows, with their columns in the order in which the weight stores its own. Those that
// came as Q8 are rounded to it again, since its blocks now hold other values.
class ReorderedRows final : public Source {
 public:
  ReorderedRows(const Block& tile, const Source& source, RowOrder order, Buffer& memory)
      : first_(tile.rows.begin) {
    const Weight& weight = *tile.weight;
    const int64_t depth = weight.depth();
    const Format format =
        WorthwhileFormat(source.Rows({first_, 1}).format(), weight.format(), depth);
    rows_ = MutableActivations::Dense(
        memory.Reserve<std::byte>(tile.rows.size * RowBytes(format, depth)), format, tile.rows.size,
        depth);
    std::vector<float> given(depth);
    std::vector<float> reordered(depth);
    for (int64_t row = 0; row < tile.rows.size; ++row) {
      CopyRows(source.Rows({first_ + row, 1}),
               MatrixView::RowMajor(given.data(), DType::kFp32, 1, depth));
      for (int64_t k = 0; k < depth; ++k) reordered[k] = given[order[k]];
      CopyRows(MatrixView::RowMajor(reordered.data(), DType::kFp32, 1, depth), rows_.Rows(row, 1));
    }
  }

  Activations Rows(Range rows) const override { return rows_.Rows(rows.begin - first_, rows.size); }

 private:
  int64_t first_;
  MutableActivations rows_;
};

void RunFirstMatch(const Block& tile, const Source& source, Sink& sink, Scratch& scratch) {
  const Format activations = source.Rows({tile.rows.begin, 1}).format();
  for (const Microkernel& row : MicrokernelsFor(tile.weight->format())) {
    if (!Matches(row, activations, tile.rows.size, tile.weight->depth())) continue;
    const TileJob job = {tile, source, sink, scratch, {tile.rows.size, row.micro_rows}};
    if (std::visit([&](const auto& kernel) { return RunTile(job, kernel); }, row.kernel)) return;
  }
}

}  // namespace

void PackRows(const Source& source, Range rows, Range depth, const MatrixView& to) {
  ForEachRunOf(source, rows, [&](const Activations& run, int64_t offset) {
    CopyRows(run.Cols(depth.begin, depth.size), to.Slice(offset, run.rows(), 0, depth.size));
  });
  for (int64_t row = 0; row < rows.size && to.cols > depth.size; ++row) {
    std::memset(to.At(row, depth.size), 0, (to.cols - depth.size) * SizeOf(to.dtype));
  }
}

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
  if (tile.weight->depth() == 0) return StoreZeros(tile, sink, scratch);
  const RowOrder order = tile.weight->order();
  if (order.empty()) return RunFirstMatch(tile, source, sink, scratch);
  RunFirstMatch(tile, ReorderedRows(tile, source, order, scratch.reordered), sink, scratch);
}

}  // namespace tileweave::internal
