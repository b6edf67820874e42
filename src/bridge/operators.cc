#include "bridge/operators.h"

#include <algorithm>

#include "base/hash.h"
#include "base/text.h"
#include "ops/fused_call.h"
#include "ops/moe/operators.h"
#include "runtime/access.h"
#include "runtime/allocate.h"

namespace tileweave::bridge {

void RunFused(const Team& team, Fused which, const FusedOperands& operands) {
  const internal::FusedArguments arguments = {internal::ViewOf(operands.a), operands.b,
                                              operands.out, operands.options};
  const internal::ReductionForm form = {std::max<int64_t>(operands.row_unit, 1),
                                        operands.partial_bias};
  switch (which) {
    case Fused::kAllGatherMatmul:
      return RunAllGatherMatmul(team, arguments, operands.gathered, form.row_unit);
    case Fused::kMatmulReduceScatter:
      return RunMatmulReduceScatter(team, arguments, form);
    case Fused::kMatmulAllReduce:
      return RunMatmulAllReduce(team, arguments, form);
    case Fused::kAllToAllMatmul:
      return RunAllToAllMatmul(team, arguments, form.row_unit);
    case Fused::kMatmulAllToAll:
      return RunMatmulAllToAll(team, arguments, form.row_unit);
  }
}

void RunMoeOutbound(const Team& team, const Routes& routes, const FloatOrQuantized& x,
                    const Experts* b, const MatrixView& like, const MoeOptions& options,
                    internal::FunctionRef<MatrixView(std::span<const int64_t>)> make_rows) {
  internal::RunMoeOutbound(team, routes, x, b, like, options, &make_rows);
}

void RequireSame(const Team& team, std::string_view what, std::string_view bytes) {
  const auto compare = [&](internal::Call& call) {
    const std::vector<uint64_t> hashes = GatherValues(call, internal::Hash(bytes));
    const auto other =
        std::ranges::find_if(hashes, [&](uint64_t hash) { return hash != hashes[0]; });
    if (other == hashes.end()) return;
    call.Refuse(call.Open(), ErrorKind::kMismatch,
                fmt::format("ranks 0 and {} differ in {}", other - hashes.begin(), what));
  };
  internal::Call::Run(internal::Access::StateOf(team), "compare", {}, [] {}, compare);
}

}  // namespace tileweave::bridge
