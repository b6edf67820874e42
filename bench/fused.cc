// The fused operators against Open MPI and BLAS.
#include <mpi.h>

#include <deque>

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

// Adds the FP32 BLAS libraries with MPI, without those that are clearly slower than the best.
void MeasureWithPeers(const Session& session, const Workload& wide, const cli::Json& record,
                      std::vector<Variant> variants) {
  cli::FusedFixture theirs(wide, session.runtime);
  const cli::Communicator mpi = MpiCommunicator(wide.ranks);
  const std::vector<BlasGemm> gemms = BlasGemms(theirs.b().view(), wide.ProductRows());

  theirs.RunFused();
  const Matrix expected(DType::kFp32, theirs.out().view().rows, wide.shape.n);
  CopyMatrix(theirs.out().view(), expected.view());
  std::vector<std::function<void()>> peers;
  for (const BlasGemm& gemm : gemms) {
    peers.emplace_back([&] { theirs.RunUnfused(mpi, gemm.call); });
    peers.back()();
    CheckSame(gemm.name, theirs.out().view(), expected.view());
  }
  const std::vector<cli::Samples> heat =
      cli::TimeInterleaved(session.runtime.world(), peers, {session.seconds / 8, 3});
  const auto fastest = [](const cli::Samples& samples) { return cli::Quantile(samples, 0); };
  const double best = fastest(std::ranges::min(heat, {}, fastest));
  for (size_t i = 0; i < peers.size(); ++i) {
    if (fastest(heat[i]) < 1.15 * best) variants.push_back({"peer: " + gemms[i].name, peers[i]});
  }
  session.Measure(record, variants);
}

// The peer has only FP32, so a narrow workload is compared with the FP32 one of its shape.
void Compare(const Session& session, const Workload& workload) {
  Workload wide = workload;
  wide.dtype = DType::kFp32;
  cli::FusedFixture ours(workload, session.runtime);
  const cli::Communicator mpi = MpiCommunicator(workload.ranks);
  cli::Json record = Record("fused", workload);
  const Variant peak = PeakVariant(workload.FlopsPerRank(), record);
  MeasureWithPeers(session, wide, record,
                   {{"fused", [&] { ours.RunFused(); }},
                    {"gemm", [&] { ours.RunGemmAlone(); }},
                    {"gemm+mpi", [&] { ours.RunUnfused(mpi); }},
                    peak});
}

void CompareFormats(const Session& session, const Workload& wide) {
  using enum Format;
  const std::vector<std::pair<Format, std::optional<Format>>> pairs = {
      {kFp32, {}},      {kInt8, {}},      {kMxFp8, {}},   {kMxFp4, {}},
      {kMxFp8, kMxFp8}, {kMxFp4, kMxFp4}, {kInt8, kInt8}, {kMxFp4, kInt8}};
  std::deque<cli::FusedFixture> fixtures;
  std::vector<Variant> variants;
  for (const auto& [weights, activations] : pairs) {
    Workload workload = wide;
    workload.weights = weights;
    workload.activations = activations;
    cli::FusedFixture& fixture = fixtures.emplace_back(workload, session.runtime);
    variants.push_back({fmt::format("{} × {}", Name(activations.value_or(kFp32)), Name(weights)),
                        [&fixture] { fixture.RunFused(); }});
  }
  MeasureWithPeers(session, wide, Record("formats", wide), variants);
}

void CompareWithUnfused(const Session& session, const Workload& workload) {
  cli::FusedFixture fixture(workload, session.runtime);
  const cli::Communicator own = cli::TileweaveCommunicator(session.runtime.world());
  session.Measure(Record("fusion", workload), {{"fused", [&] { fixture.RunFused(); }},
                                               {"unfused", [&] { fixture.RunUnfused(own); }}});
}

void ForEachOperator(const Session& session, std::span<const Operator> ops, const Case& one,
                     void (*compare)(const Session&, const Workload&)) {
  const int ranks = session.runtime.world().size();
  for (const Operator op : ops) {
    const int64_t m =
        op == Operator::kAllGatherMatmul ? internal::CeilDiv(one.rows, ranks) : one.rows;
    const Workload workload = {op, {m, one.k, one.n}, one.dtype, ranks};
    if (session.Wants(fmt::format("{} rows={} ", workload.Describe(), one.rows)))
      compare(session, workload);
  }
}

}  // namespace

void CompareFused(const Session& session) {
  for (const Case& one : kCases) ForEachOperator(session, cli::kOperators, one, &Compare);
}

void CompareQuantized(const Session& session) {
  for (const int64_t rows : {1, 8, 128, 512}) {
    const Workload workload = {Operator::kMatmulAllReduce,
                               {rows, 4096, 4096},
                               DType::kFp32,
                               session.runtime.world().size()};
    if (session.Wants(fmt::format("rows={} ", rows))) CompareFormats(session, workload);
  }
}

void CompareFusion(const Session& session) {
  std::vector<Operator> ops(cli::kOperators.begin(), cli::kOperators.end());
  ops.insert(ops.end(), {Operator::kAllToAllMatmul, Operator::kMatmulAllToAll});
  for (const int64_t rows : {1, 4, 16, 64, 256, 1024, 4096})
    ForEachOperator(session, ops, {rows, 2048, 2048}, &CompareWithUnfused);
}

}  // namespace tileweave::bench
