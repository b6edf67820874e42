#include "compute/gemm.h"

#include <algorithm>
#include <atomic>

#include "compute/tile.h"

namespace tileweave::internal {
namespace {

// Waking a thread costs about as much as this many multiply-adds.
constexpr double kMinWorkPerThread = 1 << 19;

// Each tile packs its own rows of A, which costs a few percent at this width.
constexpr int64_t kEfficientCols = 512;

// Spare tiles let the other threads make up for a slow one.
constexpr int64_t kTilesPerThread = 4;

int ThreadsFor(const Block& block, const Executor* executor) {
  if (executor == nullptr) return 1;
  // Up to about 8 rows, reading the weight takes longer than multiplying by it.
  const double work = static_cast<double>(std::max<int64_t>(block.rows.size, 8)) *
                      static_cast<double>(block.cols.size) *
                      static_cast<double>(block.weight->depth());
  return static_cast<int>(
      std::clamp<double>(work / kMinWorkPerThread, 1, std::max(executor->threads(), 1)));
}

struct Grid {
  int64_t rows;  // Tiles along each axis.
  int64_t cols;
};

Grid ChooseGrid(const Block& block, int threads) {
  const int64_t rows = block.rows.size;
  const int64_t panels = CeilDiv(block.cols.size, kMaxPanelCols);
  Grid grid = {CeilDiv(rows, MaxTileRows()), 1};
  grid.cols = CeilDiv(panels, MaxTileCols(CeilDiv(rows, grid.rows)) / kMaxPanelCols);
  if (threads == 1) return grid;
  // Cut the longer side until every thread has a tile: a tile's packing and weight traffic go
  // with its perimeter, and its arithmetic with its area.
  while (grid.rows * grid.cols < threads) {
    if (grid.cols < panels && block.cols.size / grid.cols >= rows / grid.rows) {
      ++grid.cols;
    } else if (rows / (grid.rows + 1) >= kMicroRows) {
      ++grid.rows;
    } else {
      break;
    }
  }
  const int64_t wanted = CeilDiv(kTilesPerThread * threads, grid.rows);
  grid.cols = std::max(grid.cols, std::min(wanted, block.cols.size / kEfficientCols));
  // With few tiles, one left over would leave most threads idle while it runs.
  const auto waste = [&](int64_t cols) {
    const int64_t tiles = grid.rows * cols;
    return static_cast<double>(RoundUp<int64_t>(tiles, threads)) / static_cast<double>(tiles);
  };
  while (grid.cols < panels && waste(grid.cols) > 1.1) ++grid.cols;
  return grid;
}

Block TileOf(const Block& block, Grid grid, int64_t index) {
  const Range rows = SplitEvenly(block.rows.size, grid.rows, index / grid.cols);
  const Range panels =
      SplitEvenly(CeilDiv(block.cols.size, kMaxPanelCols), grid.cols, index % grid.cols);
  const int64_t begin = panels.begin * kMaxPanelCols;
  const int64_t end = std::min(panels.end() * kMaxPanelCols, block.cols.size);
  return {{block.rows.begin + rows.begin, rows.size},
          {block.cols.begin + begin, end - begin},
          block.weight};
}

void ComputeBlock(const Block& block, const Source& source, Sink& sink, Executor* executor) {
  if (block.rows.size == 0 || block.cols.size == 0) return;
  const int threads = ThreadsFor(block, executor);
  const Grid grid = ChooseGrid(block, threads);
  const int64_t tiles = grid.rows * grid.cols;
  std::atomic<int64_t> next = 0;
  const auto work = [&](int /*thread*/) {
    for (int64_t i = next++; i < tiles; i = next++) {
      ComputeTile(TileOf(block, grid, i), source, sink);
    }
  };
  if (threads == 1 || tiles == 1) {
    work(0);
  } else {
    executor->Run(static_cast<int>(std::min<int64_t>(threads, tiles)), std::cref(work));
  }
}

}  // namespace

void RunGemm(Schedule& schedule, Source& source, Sink& sink, Executor* executor) {
  while (const std::optional<Block> block = schedule.Next()) {
    source.Acquire(*block);
    sink.Open(*block);
    ComputeBlock(*block, source, sink, executor);
    sink.Commit(*block);
  }
}

}  // namespace tileweave::internal
