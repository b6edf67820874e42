#include "compute/gemm.h"

#include <algorithm>
#include <atomic>

#include "compute/tile.h"

namespace tileweave::internal {
namespace {

// Waking a thread costs about as much as this many multiply-adds.
constexpr double kMinWorkPerThread = 1 << 19;

// Each tile packs its own rows of A, which would cost over a tenth of one narrower than this.
constexpr int64_t kMinTilePanels = 2;

int ThreadsFor(std::span<const BlockAndSink> blocks, const Executor* executor) {
  if (executor == nullptr) return 1;
  double work = 0;
  for (const auto& [block, sink] : blocks) {
    // Up to about 8 rows, reading the weight takes longer than multiplying by it.
    work += static_cast<double>(std::max<int64_t>(block.rows.size, 8)) *
            static_cast<double>(block.cols.size) * static_cast<double>(block.weight->depth());
  }
  return static_cast<int>(
      std::clamp<double>(work / kMinWorkPerThread, 1, std::max(executor->threads(), 1)));
}

// Cuts a block into bands of rows, and hands each out in runs of columns. Tiles start wide, to pack
// A seldom, and get narrower, so that threads of unequal speed still finish together.
class TileQueue {
 public:
  TileQueue(const Block& block, int threads)
      : block_(block),
        threads_(threads),
        panels_(CeilDiv(block.cols.size, kMaxPanelCols)),
        bands_(CeilDiv(block.rows.size, MaxTileRows())) {
    while (bands_ * panels_ < kMinTilePanels * threads && threads > 1 &&
           block.rows.size / (bands_ + 1) >= kMicroRows) {
      ++bands_;
    }
    const int64_t most = MaxTileCols(CeilDiv(block.rows.size, bands_)) / kMaxPanelCols;
    widest_ = EvenStep(panels_, most);
    const int64_t share = CeilDiv(bands_ * panels_, threads);
    // Few rows are bound by memory, which wants long runs more than it wants balance.
    narrowest_ =
        threads == 1 || block.rows.size <= kInPlaceRows ? share : std::min(share, kMinTilePanels);
  }

  // Thread-safe.
  std::optional<Block> Claim() {
    const int64_t total = bands_ * panels_;
    for (int64_t first = next_; first < total;) {
      const int64_t panel = first % panels_;
      const int64_t wanted = std::max((total - first) / (threads_ + 1), narrowest_);
      const int64_t count = std::min({wanted, widest_, panels_ - panel});
      if (!next_.compare_exchange_weak(first, first + count)) continue;
      const Range rows = SplitEvenly(block_.rows.size, bands_, first / panels_);
      const int64_t col = block_.cols.begin + panel * kMaxPanelCols;
      return Block{{block_.rows.begin + rows.begin, rows.size},
                   {col, std::min(count * kMaxPanelCols, block_.cols.end() - col)},
                   block_.weight};
    }
    return std::nullopt;
  }

 private:
  const Block& block_;
  int threads_;
  int64_t panels_;  // Of kMaxPanelCols columns.
  int64_t bands_;
  int64_t widest_;
  int64_t narrowest_;
  std::atomic<int64_t> next_ = 0;  // Counts panels, band after band.
};

struct QueueChain {
  TileQueue tiles;
  Sink& sink;
  QueueChain* next;
};

// The queues lie on the stack, one in each call, since a small product cannot afford the heap.
void ComputeChain(std::span<const BlockAndSink> blocks, QueueChain* chain, const Source& source,
                  int threads, Executor* executor) {
  if (!blocks.empty()) {
    const auto& [block, sink] = blocks.back();
    blocks = blocks.first(blocks.size() - 1);
    if (block.rows.size == 0 || block.cols.size == 0)
      return ComputeChain(blocks, chain, source, threads, executor);
    QueueChain link = {{block, threads}, *sink, chain};
    return ComputeChain(blocks, &link, source, threads, executor);
  }
  const auto work = [&](int /*thread*/) {
    for (QueueChain* link = chain; link != nullptr; link = link->next) {
      while (const std::optional<Block> tile = link->tiles.Claim())
        ComputeTile(*tile, source, link->sink);
    }
  };
  if (executor != nullptr && threads > 1 && chain != nullptr) {
    executor->Run(threads, std::cref(work));
  } else {
    work(0);
  }
}

}  // namespace

void ComputeBlocks(std::span<const BlockAndSink> blocks, const Source& source, Executor* executor) {
  ComputeChain(blocks, nullptr, source, ThreadsFor(blocks, executor), executor);
}

void RunGemm(Schedule& schedule, Source& source, Sink& sink, Executor* executor) {
  while (const std::optional<Block> block = schedule.Next()) {
    source.Acquire(*block);
    sink.Open(*block);
    const BlockAndSink one = {*block, &sink};
    ComputeBlocks({&one, 1}, source, executor);
    sink.Commit(*block);
  }
}

}  // namespace tileweave::internal
