#include "cli/workload.h"

#include "base/check.h"
#include "base/text.h"
#include "runtime/access.h"
#include "runtime/available_memory.h"

namespace tileweave::cli {

std::string_view Name(Operator op) {
  constexpr std::array kOperatorNames = {"allgather_matmul", "matmul_reduce_scatter",
                                         "matmul_allreduce"};
  return kOperatorNames[static_cast<size_t>(op)];
}

Matrix::Matrix(DType dtype, int64_t rows, int64_t cols)
    : buffer_(rows * cols * SizeOf(dtype)),
      view_(MatrixView::RowMajor(buffer_.data(), dtype, rows, cols)) {}

int64_t Workload::ProductRows() const {
  return op == Operator::kAllGatherMatmul ? ranks * shape.m : shape.m;
}

int64_t Workload::ResultRows(int rank) const {
  return op == Operator::kMatmulReduceScatter ? ShardOfRows(shape.m, ranks, rank).count
                                              : ProductRows();
}

double Workload::FlopsPerRank() const {
  return 2.0 * static_cast<double>(ProductRows()) * static_cast<double>(shape.k * shape.n);
}

std::string Workload::Describe() const {
  return fmt::format("{} M={} K={} N={} {}", Name(op), shape.m, shape.k, shape.n,
                     tileweave::Name(dtype));
}

internal::CallShape Workload::AsCall(const Team& team) const {
  static_assert(static_cast<int>(Operator::kMatmulAllReduce) ==
                static_cast<int>(internal::Collective::kAllReduce));
  const internal::TeamState& state = internal::Access::StateOf(team);
  const bool gathers = op == Operator::kAllGatherMatmul;
  return {static_cast<internal::Collective>(op),
          ranks,
          state.workspace().hosts.count(),
          ProductRows(),
          gathers ? shape.k : shape.n,
          static_cast<int64_t>(SizeOf(gathers ? dtype : state.default_wire()))};
}

void Workload::RunFused(Team& team, const ConstMatrixView& a, const WeightRef& b,
                        const MatrixView& out) const {
  switch (op) {
    case Operator::kAllGatherMatmul:
      return AllGatherMatmul(team, a, b, out);
    case Operator::kMatmulReduceScatter:
      return MatmulReduceScatter(team, a, b, out);
    case Operator::kMatmulAllReduce:
      return MatmulAllReduce(team, a, b, out);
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
