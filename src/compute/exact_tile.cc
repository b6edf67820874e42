// The loop nest around an ExactKernel.
#include <algorithm>
#include <array>
#include <bit>

#include "base/float_mode.h"
#include "compute/isa.h"
#include "compute/tile_parts.h"

namespace tileweave::internal {
namespace {

// All depth blocks, one after another. Null if a row is outside the kernels' bounds.
const float* PackExactRows(const TileJob& job) {
  const Weight& weight = *job.tile.weight;
  const int64_t rows = job.tile.rows.size;
  auto* all = job.scratch.a.Reserve<float>(rows * RoundUp(weight.depth(), kDepthBlock));
  const float factor = InputFactor(weight.format());
  std::array<uint32_t, kExactRows> largest{};
  for (int64_t k = 0; k < weight.depth(); k += kDepthBlock) {
    const Range depth = {k, std::min(kDepthBlock, weight.depth() - k)};
    const int64_t padded = RoundUp(depth.size, kStep);
    PackRows(job.source, job.tile.rows, depth,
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

}  // namespace

bool RunTile(const TileJob& job, const ExactKernel& kernel) {
  const Block& tile = job.tile;
  const QuantizedWeight weight = tile.weight->quantized();
  if (!weight.regular()) return false;
  const DefaultFloatMode mode;
  const float* a = PackExactRows(job);
  if (a == nullptr) return false;
  auto* c = job.scratch.c.Reserve<float>(tile.rows.size * RoundUp(tile.cols.size, kQuantizedCols));
  for (int64_t k = 0; k < tile.weight->depth(); k += kDepthBlock) {
    for (int64_t col = tile.cols.begin; col < tile.cols.end(); col += kQuantizedCols) {
      ExactTile micro = {.b = weight.Panel(k, col), .accumulate = k > 0};
      for (int64_t i = 0; i < job.micro_rows.count(); ++i) {
        const Range rows = job.micro_rows[i];
        micro.a = a + k * tile.rows.size + rows.begin * kDepthBlock;
        micro.c = c + (col - tile.cols.begin) * tile.rows.size + rows.begin * kQuantizedCols;
        if (tile.rows.size > kStreamingRows)
          micro.prefetch = SplitEvenly(micro.b.steps, job.micro_rows.count(), i);
        kernel.run[rows.size - 1](micro);
        if (k + kDepthBlock >= tile.weight->depth()) job.Store(rows, col, micro.c, kQuantizedCols);
      }
    }
  }
  return true;
}

}  // namespace tileweave::internal
