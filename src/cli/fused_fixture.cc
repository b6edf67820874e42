#include "cli/fused_fixture.h"

#include <cstring>

#include "cli/inputs.h"
#include "compute/weight.h"

namespace tileweave::cli {
namespace {

size_t Elements(const Matrix& matrix) { return matrix.view().rows * matrix.view().cols; }

Matrix Zeros(DType dtype, int64_t rows, int64_t cols) {
  Matrix matrix(dtype, rows, cols);
  if (matrix.bytes() != 0) std::memset(matrix.data(), 0, matrix.bytes());
  return matrix;
}

int64_t PartialRows(const Workload& workload) {
  const bool scatters = workload.op == Operator::kMatmulReduceScatter;
  if (!scatters && workload.op != Operator::kMatmulAllReduce) return 0;
  return internal::RoundUp(workload.shape.m, scatters ? workload.ranks : 1);
}

bool Collects(const Workload& workload) {
  return MovesInput(static_cast<internal::Collective>(workload.op));
}

Matrix PiecesOf(const Workload& workload) {
  const auto [m, k, n] = workload.shape;
  if (workload.op != Operator::kAllToAllMatmul && workload.op != Operator::kMatmulAllToAll)
    return {workload.dtype, 0, 0};
  return {workload.dtype, workload.ranks * m, (Collects(workload) ? k : n) / workload.ranks};
}

// Calls visit(piece, its place) for each rank's piece, which lie stacked and side by side.
template <typename Visit>
void ForEachPiece(const MatrixView& stacked, const MatrixView& joined, const Visit& visit) {
  for (int64_t i = 0; !joined.empty() && i < stacked.rows / joined.rows; ++i)
    visit(stacked.Rows(i * joined.rows, joined.rows),
          joined.Slice(0, joined.rows, i * stacked.cols, stacked.cols));
}

}  // namespace

Communicator TileweaveCommunicator(Team& team) {
  return {
      [&team](const Matrix& in, const Matrix& out) {
        AllGather(team, in.data(), out.data(), Elements(in), in.view().dtype);
      },
      [&team](const Matrix& in, const Matrix& out) {
        ReduceScatter(team, in.data(), out.data(), Elements(in) / team.size(), DType::kFp32);
      },
      [&team](const Matrix& both) {
        AllReduce(team, both.data(), both.data(), Elements(both), DType::kFp32);
      },
      [&team](const Matrix& in, const Matrix& out) {
        AllToAll(team, in.data(), out.data(), Elements(in) / team.size(), in.view().dtype);
      },
  };
}

double FusedFixture::BytesNeeded(const Workload& workload) {
  const auto rows = static_cast<double>(workload.ProductRows() + workload.ranks);
  const auto k = static_cast<double>(workload.shape.k);
  const auto n = static_cast<double>(internal::RoundUp(workload.shape.n, 64));
  return static_cast<double>(SizeOf(workload.dtype)) * (4 * rows * k + 2 * k * n) + 16 * rows * n +
         std::min<double>(Rotation<PackedWeight>::kBytes, 1024 * k * n);
}

FusedFixture::FusedFixture(const Workload& workload, Runtime& runtime)
    : workload_(workload),
      runtime_(runtime),
      a_(Inputs(workload).Load(Operand::kA, runtime.world().rank())),
      b_(Inputs(workload).Load(Operand::kB, runtime.world().rank())),
      packed_(internal::Weight::PackedBytes(workload.shape.k, workload.shape.n,
                                            workload.WeightFormat()),
              [&] { return PackedWeight(b_.view(), workload.weights); }),
      gathered_(workload.dtype, Collects(workload) ? workload.ProductRows() : 0, workload.shape.k),
      pieces_(PiecesOf(workload)),
      product_(workload.dtype, workload.ProductRows(), workload.shape.n),
      partial_(Zeros(DType::kFp32, PartialRows(workload), workload.shape.n)),
      shard_(DType::kFp32, PartialRows(workload) / workload.ranks, workload.shape.n),
      out_(workload.dtype, workload.ResultRows(runtime.world().rank()), workload.ResultCols()) {
  if (Collects(workload)) Collect(TileweaveCommunicator(runtime.world()));
}

void FusedFixture::Collect(const Communicator& communicator) {
  if (workload_.op == Operator::kAllGatherMatmul) return communicator.all_gather(a_, gathered_);
  communicator.all_to_all(a_, pieces_);
  ForEachPiece(pieces_.view(), gathered_.view(), CopyMatrix);
}

void FusedFixture::Multiply(const ConstMatrixView& a, const MatrixView& out) {
  Matmul(a, packed_.Next(), out,
         {.executor = &runtime_.executor(), .activations = workload_.activations});
}

void FusedFixture::RunFused() {
  workload_.RunFused(runtime_.world(), a_.view(), packed_.Next(), out_.view());
}

void FusedFixture::RunGemmAlone() {
  Multiply((Collects(workload_) ? gathered_ : a_).view(), product_.view());
}

void FusedFixture::RunUnfused(const Communicator& communicator) {
  RunUnfused(communicator,
             [&](const ConstMatrixView& a, const MatrixView& out) { Multiply(a, out); });
}

void FusedFixture::RunUnfused(const Communicator& communicator, Gemm gemm) {
  if (Collects(workload_)) {
    Collect(communicator);
    gemm(gathered_.view(), out_.view());
  } else if (workload_.op == Operator::kMatmulAllToAll) {
    gemm(a_.view(), product_.view());
    ForEachPiece(
        pieces_.view(), product_.view(),
        [](const MatrixView& piece, const MatrixView& place) { CopyMatrix(place, piece); });
    communicator.all_to_all(pieces_, out_);
  } else {
    MultiplyAndReduce(communicator, gemm);
  }
}

void FusedFixture::MultiplyAndReduce(const Communicator& communicator, Gemm gemm) {
  // Partial sums travel as FP32, as in the fused operator. They need a copy only to be rounded.
  const bool narrow = workload_.dtype != DType::kFp32;
  if (workload_.op == Operator::kMatmulAllReduce) {
    const Matrix& sums = narrow ? partial_ : out_;
    gemm(a_.view(), sums.view());
    communicator.all_reduce(sums);
    if (narrow) CopyMatrix(sums.view(), out_.view());
    return;
  }
  // Rows that the ranks do not divide are padded, so the shards differ from the fused operator's.
  const bool direct = !narrow && out_.view().rows == shard_.view().rows;
  gemm(a_.view(), partial_.view().Rows(0, workload_.shape.m));
  communicator.reduce_scatter(partial_, direct ? out_ : shard_);
  if (!direct) CopyMatrix(shard_.view().Rows(0, out_.view().rows), out_.view());
}

}  // namespace tileweave::cli
