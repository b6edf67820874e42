// The fused operators across hosts, against their parts, and the cost model's view of them.
#include "cli/fused_fixture.h"
#include "cli/moe_fixture.h"
#include "runtime/access.h"
#include "session.h"

namespace tileweave::bench {
namespace {

using cli::Operator;

void CompareWithParts(const Session& session, const cli::Workload& workload) {
  Team& team = session.runtime.world();
  cli::FusedFixture fixture(workload, session.runtime);
  const cli::Communicator communicator = cli::TileweaveCommunicator(team);
  const internal::CallShape shape = workload.AsCall(team);
  const internal::Tuning& tuning = internal::Access::StateOf(team).job().tuning();
  const int64_t other =
      workload.op == Operator::kAllGatherMatmul ? workload.shape.n : workload.shape.k;
  const auto gemm = [&] { fixture.RunGemmAlone(); };
  const auto wire = [&] {
    fixture.RunUnfused(communicator, [](const ConstMatrixView&, const MatrixView&) {});
  };

  // The model gets this machine's speed at the two parts, and predicts the whole.
  const std::array<std::function<void()>, 2> parts = {gemm, wire};
  const std::vector<cli::Samples> alone = cli::TimeInterleaved(team, parts, {0, 3});
  const internal::RoundPlan plan =
      ChoosePlan(shape, tuning, [&] { return other; }).value_or(internal::RoundPlan{512});
  internal::Hardware hardware = {tuning.link.bytes_per_second};
  const internal::Prediction nominal = Predict(shape, other, plan, hardware);
  hardware.flops *= nominal.compute / cli::Median(alone[0]);
  hardware.link_bytes_per_second *= nominal.wire / cli::Median(alone[1]);
  const internal::Prediction predicted = Predict(shape, other, plan, hardware);

  cli::Json record = cli::WorkloadJson(workload);
  record["rows"] = workload.ProductRows();
  record["predicted"] = predicted.total / std::max(predicted.compute, predicted.wire);
  session.Measure(record, {{"fused", [&] { fixture.RunFused(); }},
                           {"unfused", [&] { fixture.RunUnfused(communicator); }},
                           {"gemm", gemm},
                           {"wire", wire}});
}

}  // namespace

void CompareOverlap(const Session& session) {
  const int ranks = session.runtime.world().size();
  for (const cli::Shape& shape :
       {cli::Shape{128, 4096, 4096}, {512, 4096, 2048}, {2048, 4096, 2048}, {1024, 256, 2048}}) {
    for (const Operator op : cli::kOperators) {
      cli::Workload workload = {op, shape, DType::kFp32, ranks};
      if (op == Operator::kAllGatherMatmul) workload.shape.m /= ranks;
      // The last shape is bound by a slow wire, for which an all-gather needs K and N swapped.
      if (op == Operator::kAllGatherMatmul && shape.k < shape.n)
        std::swap(workload.shape.k, workload.shape.n);
      if (session.Wants(fmt::format("{} rows={} ", Name(op), shape.m)))
        CompareWithParts(session, workload);
    }
  }
}

void CompareMoeOverlap(const Session& session) {
  const cli::Workload workload = {.op = Operator::kMoeFfn,
                                  .shape = {512, 2048, 768},
                                  .dtype = DType::kFp32,
                                  .ranks = session.runtime.world().size(),
                                  .experts = 16,
                                  .top_k = 4};
  cli::MoeFixture fixture(workload, session.runtime);
  session.Measure(cli::WorkloadJson(workload), {{"fused", [&] { fixture.RunFused(); }},
                                                {"gemm", [&] { fixture.RunGemmAlone(); }},
                                                {"wire", [&] { fixture.RunWireAlone(); }}});
}

}  // namespace tileweave::bench
