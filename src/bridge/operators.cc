#include "bridge/operators.h"

#include <algorithm>

#include "base/hash.h"
#include "base/text.h"
#include "bridge/scoped_value.h"
#include "ops/fused/fused_call.h"
#include "ops/moe/operators.h"
#include "runtime/access.h"
#include "runtime/team/allocate.h"

namespace tileweave::bridge {

void RunFused(const Team& team, Fused which, const FusedOperands& operands) {
  const internal::FusedArguments arguments = {internal::ViewOf(operands.a), operands.b,
                                              operands.out, operands.options};
  const internal::ReductionForm form = {std::max<int64_t>(operands.row_unit, 1),
                                        operands.partial_bias};
  switch (which) {
    case Fused::kAllGather:
      return RunAllGatherMatmul(team, arguments, operands.gathered, form.row_unit);
    case Fused::kReduceScatter:
      return RunMatmulReduceScatter(team, arguments, form);
    case Fused::kAllReduce:
      return RunMatmulAllReduce(team, arguments, form);
    case Fused::kAllToAllOfA:
      return RunAllToAllMatmul(team, arguments, form.row_unit);
    case Fused::kAllToAllOfProduct:
      return RunMatmulAllToAll(team, arguments, form.row_unit);
  }
}

void RunMoeOutbound(const Team& team, const Routes& routes, const FloatOrQuantized& x,
                    const Experts* b, const MatrixView& like, const MoeOptions& options,
                    internal::FunctionRef<MatrixView(std::span<const int64_t>)> make_rows) {
  internal::RunMoeOutbound(team, routes, x, b, like, options, &make_rows);
}

void WithTerms(const Team& team, const OuterTerms& terms, internal::FunctionRef<void()> body) {
  const OuterTerms*& current = internal::Access::StateOf(team).context().terms;
  const OuterTerms* outer = current;
  const auto describe = [&] { return terms.describe() + ", " + outer->describe(); };
  const OuterTerms both = {terms.hash + (outer != nullptr ? internal::Mix(outer->hash) : 0),
                           terms.balance, describe};
  const internal::ScopedValue scope(current, outer != nullptr ? &both : &terms);
  body();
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
