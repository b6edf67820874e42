// All-gather and all-to-all of rows that travel quantized.
#include "base/matrix_checks.h"
#include "compute/formats/quantize.h"
#include "ops/dense_rows.h"
#include "ops/fused/fused_call.h"
#include "ops/rounds/stream.h"
#include "ops/schedules/copies.h"
#include "ops/schedules/execute.h"
#include "runtime/access.h"
#include "tileweave/collectives.h"

namespace tileweave {
namespace internal {
namespace {

void ExchangeQuantized(const Team& team, bool gathers, const ConstMatrixView& in,
                       const MatrixView& out, Format format) {
  const auto check = [&] {
    CheckFormat("format", format, FormatUse::kActivations);
    CheckInput("in", in);
    Require(gathers || in.rows % team.size() == 0,
            "in has {} rows; they must divide among the {} ranks", in.rows, team.size());
    CheckOutput("out", out, gathers ? team.size() * in.rows : in.rows, in.cols);
    CheckDisjoint("out", out, "in", in);
  };
  const auto body = [&](Call& call) {
    Executor* executor = &call.team().job().executor();
    const int64_t rows = out.rows / call.size();
    const Range own = {call.rank() * rows, rows};
    const DenseRows outgoing(format, in.rows, in.cols);
    const DenseRows incoming(format, out.rows, out.cols);
    const size_t bytes = incoming.Bytes(own).size();
    CopyInParallel(executor, in, outgoing.view());
    if (call.spans_hosts()) {
      const schedules::Party party = schedules::PartyOf(call);
      Execute(call, gathers ? PlanAllGather(party, bytes) : PlanAllToAll(party, bytes),
              outgoing.data(), incoming.data());
    } else if (gathers) {
      StreamAllGather(call, outgoing.data(), incoming.data(), bytes);
    } else {
      const auto part = [&](int member) { return PartOf(member, bytes); };
      Parts{outgoing.data(), incoming.data(), part, part, bytes, 0}.RunStream(
          call, PieceBytes(call.part_capacity(), call.size() - 1));
    }
    CopyInParallel(executor, incoming.view(), out);
  };
  Call::Run(Access::StateOf(team), gathers ? "quantized_all_gather" : "quantized_all_to_all",
            {{"rows", in.rows}, {"columns", in.cols}, InputTerm("format", in, format)}, check,
            body);
}

}  // namespace
}  // namespace internal

void QuantizedAllGather(const Team& team, const ConstMatrixView& in, const MatrixView& out,
                        Format format) {
  internal::ExchangeQuantized(team, /*gathers=*/true, in, out, format);
}

void QuantizedAllToAll(const Team& team, const ConstMatrixView& in, const MatrixView& out,
                       Format format) {
  internal::ExchangeQuantized(team, /*gathers=*/false, in, out, format);
}

}  // namespace tileweave
