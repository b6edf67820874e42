// Matmuls of one process.
#include "base/check.h"
#include "blas.h"
#include "cli/inputs.h"
#include "onednn.h"
#include "session.h"

namespace tileweave::bench {
namespace {

using cli::Matrix;
using cli::Rotation;

struct Operands {
  Operands(int64_t rows, DType dtype)
      : workload{cli::Operator::kMatmulAllReduce, {rows, 4096, rows < 512 ? 4096 : 2048}, dtype, 1},
        a(cli::Inputs(workload).Load(cli::Operand::kA, 0)),
        b(cli::Inputs(workload).Load(cli::Operand::kB, 0)),
        out(dtype, rows, workload.shape.n),
        packed(b.bytes(), [&] { return PackedWeight(b.view()); }) {}

  void Multiply(Executor* executor = nullptr) {
    Matmul(a.view(), packed.Next(), out.view(), {.executor = executor});
  }

  cli::Json Record(std::string_view suite) const {
    return {{"suite", suite}, {"rows", workload.shape.m}, {"flops", workload.FlopsPerRank()}};
  }

  cli::Workload workload;
  Matrix a;
  Matrix b;
  Matrix out;
  Rotation<PackedWeight> packed;
};

void ForEachSize(const Session& session, DType dtype,
                 const std::function<void(Operands&)>& measure) {
  for (const int64_t rows : {1, 8, 32, 128, 512, 2048}) {
    if (!session.Wants(fmt::format("rows={} ", rows))) continue;
    Operands operands(rows, dtype);
    measure(operands);
  }
}

}  // namespace

void CompareThreads(const Session& session) {
  Executor& threads = session.runtime.executor();
  ForEachSize(session, DType::kFp32, [&](Operands& operands) {
    cli::Json record = operands.Record("threads");
    record["threads"] = threads.threads();
    // What the cores give to work that shares nothing: the most that any matmul could gain.
    const Variant peak = PeakVariant(operands.workload.FlopsPerRank(), record);
    session.Measure(record, {{"one", [&] { operands.Multiply(); }},
                             {"all", [&] { operands.Multiply(&threads); }},
                             peak,
                             {"peak on all",
                              [&] { threads.Run(threads.threads(), [&](int) { peak.call(); }); }}});
  });
}

void CompareBf16(const Session& session) {
  ForEachSize(session, DType::kBf16, [&](Operands& operands) {
    const Matrix theirs(DType::kBf16, operands.out.view().rows, operands.out.view().cols);
    const auto onednn = OneDnnMatmul(operands.a.view(), operands.b.view(), theirs.view());
    if (!onednn) return;
    (*onednn)();
    operands.Multiply();
    CheckSame("oneDNN", theirs.view(), operands.out.view());
    session.Measure(operands.Record("bf16"),
                    {{"tileweave", [&] { operands.Multiply(); }}, {"onednn", *onednn}});
  });
}

void CompareUnpacked(const Session& session) {
  ForEachSize(session, DType::kFp32, [&](Operands& operands) {
    const ConstMatrixView a = operands.a.view();
    const MatrixView out = operands.out.view();
    // The same memory serves as [K,N] and as [N,K]: the values do not matter here.
    Rotation<Matrix> copies(operands.b.bytes(), [&] {
      return cli::Inputs(operands.workload).Load(cli::Operand::kB, 0);
    });
    const auto transposed = [&] {
      return ConstMatrixView{copies.Next().data(), DType::kFp32, a.cols, out.cols, 1, a.cols};
    };
    std::vector<Variant> variants = {{"packed", [&] { operands.Multiply(); }},
                                     {"[K,N]", [&] { Matmul(a, copies.Next().view(), out); }},
                                     {"[N,K]", [&] { Matmul(a, transposed(), out); }}};
    const std::vector<BlasGemm> gemms = BlasGemms(operands.b.view(), a.rows);
    for (const BlasGemm& gemm : gemms) {
      variants.push_back({"peer: " + gemm.name, [&] { gemm.call(a, out); }});
    }
    session.Measure(operands.Record("unpacked"), variants);
  });
}

}  // namespace tileweave::bench
