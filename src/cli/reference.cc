#include "cli/reference.h"

#include <algorithm>

#include "base/hash.h"

namespace tileweave::cli {
namespace {

using internal::Range;

// The reference is computed for this many rows at a time.
constexpr int64_t kBandRows = 1024;

// A rank's result comes from a part of each peer's `a`, and a part of a `b`.
struct Factors {
  int64_t first_row;  // Of `a`.
  int owner;          // Of `b`.
  int64_t first_k;
  int64_t first_col;
};

Factors FactorsOf(const Workload& workload, int rank, int peer) {
  switch (workload.op) {
    case Operator::kAllGatherMatmul:
      return {0, rank, 0, 0};
    case Operator::kAllToAllMatmul:
      return {rank * workload.shape.m, rank, peer * workload.shape.k / workload.ranks, 0};
    case Operator::kMatmulAllToAll:
      return {0, peer, 0, rank * workload.ResultCols()};
    default:
      return {0, peer, 0, 0};
  }
}

}  // namespace

Verdict CheckResult(const Workload& workload, const Inputs& inputs, int rank, const Matrix& result,
                    Executor& executor, internal::FunctionRef<void(double)> progress) {
  const Operator op = workload.op;
  const int64_t m = workload.shape.m;
  const int64_t cols = workload.ResultCols();
  const bool stacks = op == Operator::kAllGatherMatmul || op == Operator::kMatmulAllToAll;
  const Range rows = stacks || op == Operator::kAllToAllMatmul
                         ? Range{0, m}
                         : internal::SplitEvenly(m, workload.ranks, rank);
  int64_t done = 0;
  Verdict verdict;
  const auto compare = [&](Band& band, int64_t first_row) {
    if (inputs.are_random()) EstimateNoise(band);
    Compare(band, result.view(), first_row, verdict);
  };
  for (int64_t row = rows.begin; row < rows.end() && cols > 0; row += kBandRows) {
    Band band(std::min(kBandRows, rows.end() - row), cols);
    for (int peer = 0; peer < workload.ranks; ++peer) {
      const Factors factors = FactorsOf(workload, rank, peer);
      const Matrix a =
          AsStored(inputs.LoadRows(Operand::kA, peer, {factors.first_row + row, band.rows}),
                   Operand::kA, workload.activations);
      const Matrix b =
          AsStored(inputs.Load(Operand::kB, factors.owner), Operand::kB, workload.weights);
      AddProduct(a.view(), b.view().Slice(factors.first_k, a.view().cols, factors.first_col, cols),
                 executor, band);
      done += band.rows;
      progress(static_cast<double>(done) / static_cast<double>(rows.size * workload.ranks));
      if (!stacks) continue;
      compare(band, peer * m + row);
      band = Band(band.rows, cols);
    }
    if (!stacks) compare(band, op == Operator::kMatmulAllReduce ? row : row - rows.begin);
  }
  verdict.hash = internal::Hash({static_cast<const char*>(result.data()), result.bytes()});
  return verdict;
}

double ReferenceBytes(const Workload& workload) {
  const auto rows = static_cast<double>(std::min(workload.shape.m, kBandRows));
  const auto depth = static_cast<double>(std::min(workload.shape.k + 4, kBandDepth));
  const auto k = static_cast<double>(workload.shape.k);
  const auto n = static_cast<double>(workload.shape.n);
  return 9 * rows * k + (24 * rows + 8 * depth + (workload.weights ? 12 : 4) * k) * n;
}

}  // namespace tileweave::cli
