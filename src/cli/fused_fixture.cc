#include "cli/fused_fixture.h"

#include <cstring>

#include "cli/inputs.h"

namespace tileweave::cli {
namespace {

size_t Elements(const Matrix& matrix) { return matrix.view().rows * matrix.view().cols; }

Matrix Zeros(DType dtype, int64_t rows, int64_t cols) {
  Matrix matrix(dtype, rows, cols);
  if (matrix.bytes() != 0) std::memset(matrix.data(), 0, matrix.bytes());
  return matrix;
}

int64_t PartialRows(const Workload& workload) {
  if (workload.op == Operator::kAllGatherMatmul) return 0;
  const bool scatters = workload.op == Operator::kMatmulReduceScatter;
  return internal::RoundUp(workload.shape.m, scatters ? workload.ranks : 1);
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
  };
}

double FusedFixture::BytesNeeded(const Workload& workload) {
  const auto rows = static_cast<double>(workload.ProductRows() + workload.ranks);
  const auto k = static_cast<double>(workload.shape.k);
  const auto n = static_cast<double>(internal::RoundUp(workload.shape.n, 64));
  return static_cast<double>(SizeOf(workload.dtype)) * (2 * rows * k + 2 * k * n) + 16 * rows * n +
         std::min<double>(Rotation<PackedWeight>::kBytes, 1024 * k * n);
}

FusedFixture::FusedFixture(const Workload& workload, Runtime& runtime)
    : workload_(workload),
      runtime_(runtime),
      a_(Inputs(workload).Load(Operand::kA, runtime.world().rank())),
      b_(Inputs(workload).Load(Operand::kB, runtime.world().rank())),
      packed_(workload.shape.k * internal::RoundUp(workload.shape.n, 64) * SizeOf(workload.dtype),
              [&] { return PackedWeight(b_.view()); }),
      gathered_(workload.dtype,
                workload.op == Operator::kAllGatherMatmul ? workload.ProductRows() : 0,
                workload.shape.k),
      product_(workload.dtype, workload.ProductRows(), workload.shape.n),
      partial_(Zeros(DType::kFp32, PartialRows(workload), workload.shape.n)),
      shard_(DType::kFp32, PartialRows(workload) / workload.ranks, workload.shape.n),
      out_(workload.dtype, workload.ResultRows(runtime.world().rank()), workload.shape.n) {
  if (workload.op != Operator::kAllGatherMatmul) return;
  TileweaveCommunicator(runtime.world()).all_gather(a_, gathered_);
}

void FusedFixture::Multiply(const ConstMatrixView& a, const MatrixView& out) {
  Matmul(a, packed_.Next(), out, {.executor = &runtime_.executor()});
}

void FusedFixture::RunFused() {
  workload_.RunFused(runtime_.world(), a_.view(), packed_.Next(), out_.view());
}

void FusedFixture::RunGemmAlone() {
  Multiply((workload_.op == Operator::kAllGatherMatmul ? gathered_ : a_).view(), product_.view());
}

void FusedFixture::RunUnfused(const Communicator& communicator) {
  RunUnfused(communicator,
             [&](const ConstMatrixView& a, const MatrixView& out) { Multiply(a, out); });
}

void FusedFixture::RunUnfused(const Communicator& communicator, Gemm gemm) {
  if (workload_.op == Operator::kAllGatherMatmul) {
    communicator.all_gather(a_, gathered_);
    gemm(gathered_.view(), out_.view());
    return;
  }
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
