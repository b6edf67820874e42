#include "cli/workload.h"

#include "base/check.h"
#include "base/text.h"
#include "runtime/access.h"
#include "runtime/machine/available_memory.h"

namespace tileweave::cli {

std::string_view Name(Operator op) {
  constexpr std::array kMoeNames = {"alltoallv_grouped_matmul", "grouped_matmul_alltoallv",
                                    "moe_ffn"};
  const auto index = static_cast<size_t>(op);
  const size_t fused = internal::kFusedNames.size();
  return index < fused ? internal::kFusedNames[index] : kMoeNames[index - fused];
}

Matrix::Matrix(DType dtype, int64_t rows, int64_t cols)
    : buffer_(rows * cols * SizeOf(dtype)),
      view_(MatrixView::RowMajor(buffer_.data(), dtype, rows, cols)) {}

void Workload::Check() const {
  internal::Require(op != Operator::kAllToAllMatmul || shape.k % ranks == 0,
                    "{}: K must divide among the {} ranks", Describe(), ranks);
  internal::Require(op != Operator::kMatmulAllToAll || shape.n % ranks == 0,
                    "{}: N must divide among the {} ranks", Describe(), ranks);
}

int64_t Workload::ProductRows() const {
  if (IsMoe()) return shape.m * top_k;  // On average.
  return op == Operator::kAllGatherMatmul ? ranks * shape.m : shape.m;
}

int64_t Workload::ResultRows(int rank) const {
  if (op == Operator::kMatmulAllToAll) return ranks * shape.m;
  return op == Operator::kMatmulReduceScatter ? ShardOfRows(shape.m, ranks, rank).count
                                              : ProductRows();
}

int64_t Workload::ResultCols() const {
  return op == Operator::kMatmulAllToAll ? shape.n / ranks : shape.n;
}

double Workload::FlopsPerRank() const {
  return (op == Operator::kMoeFfn ? 6.0 : 2.0) * static_cast<double>(ProductRows()) *
         static_cast<double>(shape.k * shape.n);
}

std::string Workload::Describe() const {
  std::string text = fmt::format("{} M={} K={} N={} {}", Name(op), shape.m, shape.k, shape.n,
                                 tileweave::Name(dtype));
  if (IsMoe()) text += fmt::format(" experts={} top_k={}", experts, top_k);
  if (weights) text += fmt::format(" weights={}", tileweave::Name(*weights));
  if (activations) text += fmt::format(" activations={}", tileweave::Name(*activations));
  return text;
}

internal::CallShape Workload::AsCall(const Team& team) const {
  static_assert(static_cast<int>(Operator::kMatmulAllToAll) ==
                static_cast<int>(internal::Collective::kAllToAllOfProduct));
  const internal::TeamState& state = internal::Access::StateOf(team);
  const auto collective = static_cast<internal::Collective>(op);
  const bool sums = op == Operator::kMatmulReduceScatter || op == Operator::kMatmulAllReduce;
  Format travelling = internal::FormatOf(sums ? state.default_wire() : dtype);
  if (MovesInput(collective)) travelling = activations.value_or(travelling);
  return {collective,
          ranks,
          state.workspace().hosts.count(),
          ProductRows(),
          MovesInput(collective) ? shape.k : shape.n,
          internal::ElementBytes(travelling)};
}

void Workload::RunFused(Team& team, const ConstMatrixView& a, const WeightRef& b,
                        const MatrixView& out) const {
  const MatmulOptions options = {.activations = activations};
  switch (op) {
    case Operator::kAllGatherMatmul:
      return AllGatherMatmul(team, a, b, out, options);
    case Operator::kMatmulReduceScatter:
      return MatmulReduceScatter(team, a, b, out, options);
    case Operator::kAllToAllMatmul:
      return AllToAllMatmul(team, a, b, out, options);
    case Operator::kMatmulAllToAll:
      return MatmulAllToAll(team, a, b, out, options);
    default:
      return MatmulAllReduce(team, a, b, out, options);
  }
}

void CheckFits(std::string_view what, double bytes_per_rank, int ranks, size_t heap_bytes) {
  const double needed = ranks * (bytes_per_rank + static_cast<double>(heap_bytes));
  const auto available = static_cast<double>(internal::AvailableMemory());
  if (needed <= available) return;
  internal::Throw(ErrorKind::kOutOfMemory,
                  "{} on {} ranks needs {} of memory, heaps included, and {} is available", what,
                  ranks, internal::FormatBytes(needed), internal::FormatBytes(available));
}

}  // namespace tileweave::cli
