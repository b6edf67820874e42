// The fused operators against Open MPI and BLAS.
#include <mpi.h>

#include "base/check.h"
#include "blas.h"
#include "cli/inputs.h"
#include "session.h"

namespace tileweave::bench {
namespace {

using cli::Matrix;
using cli::Operator;
using cli::Workload;

struct Case {
  int64_t rows;  // Of the product.
  int64_t k;
  int64_t n;
  DType dtype = DType::kFp32;
};

constexpr std::array kCases = {
    Case{1, 4096, 4096},
    Case{8, 4096, 4096},
    Case{32, 4096, 4096},
    Case{128, 4096, 4096},
    Case{512, 4096, 2048},
    Case{2048, 4096, 2048},
    Case{1, 4096, 4096, DType::kBf16},
    Case{1, 4096, 4096, DType::kFp16},
    // Off the grid.
    Case{1792, 768, 1280},
    Case{50, 2880, 1500},
    Case{334, 5120, 1001},
    Case{4096, 1024, 1024},
};

int Bytes(const Matrix& matrix) { return static_cast<int>(matrix.bytes()); }

cli::Communicator MpiCommunicator(int ranks) {
  return {
      [](const Matrix& in, const Matrix& out) {
        MPI_Allgather(in.data(), Bytes(in), MPI_BYTE, out.data(), Bytes(in), MPI_BYTE,
                      MPI_COMM_WORLD);
      },
      [ranks](const Matrix& in, const Matrix& out) {
        MPI_Reduce_scatter_block(in.data(), out.data(), Bytes(in) / 4 / ranks, MPI_FLOAT, MPI_SUM,
                                 MPI_COMM_WORLD);
      },
      [](const Matrix& both) {
        MPI_Allreduce(MPI_IN_PLACE, both.data(), Bytes(both) / 4, MPI_FLOAT, MPI_SUM,
                      MPI_COMM_WORLD);
      },
  };
}

cli::Json Record(std::string_view suite, const Workload& workload) {
  cli::Json record = cli::WorkloadJson(workload);
  record["suite"] = suite;
  record["rows"] = workload.ProductRows();
  record["flops"] = workload.FlopsPerRank();
  return record;
}

// The peer has only FP32, so a narrow workload is compared with the FP32 one of its shape.
void Compare(const Session& session, const Workload& workload) {
  Workload wide = workload;
  wide.dtype = DType::kFp32;
  cli::FusedFixture ours(workload, session.runtime);
  cli::FusedFixture theirs(wide, session.runtime);
  const cli::Communicator mpi = MpiCommunicator(workload.ranks);
  const std::vector<BlasGemm> gemms = BlasGemms(theirs.b().view(), workload.ProductRows());

  cli::Json record = Record("fused", workload);
  std::vector<Variant> variants = {
      {"fused", [&] { ours.RunFused(); }},
      {"gemm", [&] { ours.RunGemmAlone(); }},
      {"gemm+mpi", [&] { ours.RunUnfused(mpi); }},
      PeakVariant(workload.FlopsPerRank(), record),
  };

  theirs.RunFused();
  const Matrix expected(DType::kFp32, theirs.out().view().rows, workload.shape.n);
  CopyMatrix(theirs.out().view(), expected.view());
  std::vector<std::function<void()>> peers;
  for (const BlasGemm& gemm : gemms) {
    peers.emplace_back([&] { theirs.RunUnfused(mpi, gemm.call); });
    peers.back()();
    CheckSame(gemm.name, theirs.out().view(), expected.view());
  }
  // A short heat drops those that are clearly slower than the best.
  const std::vector<cli::Samples> heat =
      cli::TimeInterleaved(session.runtime.world(), peers, {session.seconds / 8, 3});
  const auto fastest = [](const cli::Samples& samples) { return cli::Quantile(samples, 0); };
  const double best = fastest(std::ranges::min(heat, {}, fastest));
  for (size_t i = 0; i < peers.size(); ++i) {
    if (fastest(heat[i]) < 1.15 * best) variants.push_back({"peer: " + gemms[i].name, peers[i]});
  }
  session.Measure(record, variants);
}

void CompareWithUnfused(const Session& session, const Workload& workload) {
  cli::FusedFixture fixture(workload, session.runtime);
  const cli::Communicator own = cli::TileweaveCommunicator(session.runtime.world());
  session.Measure(Record("fusion", workload), {{"fused", [&] { fixture.RunFused(); }},
                                               {"unfused", [&] { fixture.RunUnfused(own); }}});
}

void ForEachOperator(const Session& session, const Case& one,
                     void (*compare)(const Session&, const Workload&)) {
  const int ranks = session.runtime.world().size();
  for (const Operator op : cli::kOperators) {
    const int64_t m =
        op == Operator::kAllGatherMatmul ? internal::CeilDiv(one.rows, ranks) : one.rows;
    const Workload workload = {op, {m, one.k, one.n}, one.dtype, ranks};
    if (session.Wants(fmt::format("{} rows={} ", workload.Describe(), one.rows)))
      compare(session, workload);
  }
}

}  // namespace

void CompareFused(const Session& session) {
  for (const Case& one : kCases) ForEachOperator(session, one, &Compare);
}

void CompareFusion(const Session& session) {
  for (const int64_t rows : {1, 4, 16, 64, 256, 1024, 4096})
    ForEachOperator(session, {rows, 2048, 2048}, &CompareWithUnfused);
}

}  // namespace tileweave::bench
