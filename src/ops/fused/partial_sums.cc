#include "ops/fused/partial_sums.h"

#include <algorithm>
#include <array>
#include <vector>

#include "base/parallel.h"
#include "compute/convert.h"
#include "compute/reduce.h"

namespace tileweave::internal {

BlockShape ChooseBlockShape(int64_t rows, int64_t cols, size_t capacity, int64_t min_rows) {
  constexpr int64_t kWideCols = 2048;
  const auto elements = static_cast<int64_t>(capacity / sizeof(float));
  const int64_t width = RoundUp(std::clamp<int64_t>(cols, 1, kWideCols), kMaxPanelCols);
  const int64_t most_rows =
      std::min({std::max(elements / width, min_rows), kMaxRoundRows, elements / kMaxPanelCols});
  const int64_t block_rows = EvenStep(rows, most_rows);
  const int64_t most_cols = RoundDown(elements / block_rows, kMaxPanelCols);
  return {block_rows, EvenStep(cols, most_cols, kMaxPanelCols)};
}

BlockShape PlanBlockShape(int64_t rows, int64_t cols, size_t capacity, const RoundPlan& plan,
                          int sharers) {
  const auto elements = static_cast<int64_t>(capacity / sizeof(float));
  const int64_t block_rows =
      EvenStep(rows, std::min(CeilDiv(plan.rows, sharers), elements / kMaxPanelCols));
  const int64_t wanted =
      RoundUp(CeilDiv(std::max<int64_t>(cols, 1), plan.col_parts), kMaxPanelCols);
  const int64_t most_cols = std::min(wanted, RoundDown(elements / block_rows, kMaxPanelCols));
  return {block_rows, EvenStep(cols, most_cols, kMaxPanelCols), plan.halvings,
          CeilDiv(BlockShape{}.tall, sharers)};
}

void ForEachRowPiece(Range elements, int64_t cols,
                     FunctionRef<void(int64_t, Range, int64_t)> visit) {
  for (int64_t done = 0; done < elements.size;) {
    const int64_t col = (elements.begin + done) % cols;
    const int64_t count = std::min(cols - col, elements.size - done);
    visit((elements.begin + done) / cols, {col, count}, done);
    done += count;
  }
}

void SumPartials(const FusedCall& fused, Round round, Range rows, Range cols, Range elements,
                 const float* bias) {
  constexpr int64_t kChunk = 2048;  // Of the sums, which stay in L1.
  constexpr int64_t kGrain = 16 * kChunk;
  std::vector<const std::byte*> partials(fused.call.size());
  for (int member = 0; member < fused.call.size(); ++member)
    partials[member] = fused.call.Receive(round, member).data();
  ParallelFor(fused.executor, elements.size, kGrain, [&](Range part) {
    std::vector<Addend> inputs(partials.size(), {nullptr, fused.wire});
    alignas(kCacheLine) std::array<float, kChunk> sums;
    const auto store = [&](int64_t row, Range piece, int64_t offset) {
      const int64_t col = cols.begin + piece.begin;
      Convert(ConstMatrixView::RowMajor(&sums[offset], DType::kFp32, 1, piece.size),
              fused.out.Slice(rows.begin + row, 1, col, piece.size),
              bias != nullptr ? bias + col : nullptr);
    };
    for (int64_t begin = part.begin; begin < part.end(); begin += kChunk) {
      const int64_t count = std::min(kChunk, part.end() - begin);
      for (size_t i = 0; i < inputs.size(); ++i)
        inputs[i].data = partials[i] + begin * Width(fused.wire);
      ReduceMixed(inputs, ReduceOrder::kChain, sums.data(), DType::kFp32, count, ReduceOp::kSum, 1);
      ForEachRowPiece({elements.begin + begin, count}, cols.size, store);
    }
  });
}

}  // namespace tileweave::internal
