#include "ops/fused_call.h"

#include <optional>

#include "base/parallel.h"
#include "compute/convert.h"
#include "runtime/access.h"

namespace tileweave::internal {

void RunFused(const Team& team, std::string_view name, std::initializer_list<Term> terms,
              const FusedArguments& arguments, FunctionRef<void(const Operands&)> check,
              FunctionRef<void(const FusedCall&)> body) {
  TeamState& state = Access::StateOf(team);
  Executor* chosen = arguments.options.executor;
  std::optional<Operands> operands;
  const Operands* checked = nullptr;
  Call::Run(
      state, name, terms,
      [&] {
        checked = &operands.emplace(arguments.a, arguments.b, arguments.options.bias);
        check(*checked);
      },
      [&](Call& call) {
        Executor& executor = chosen != nullptr ? *chosen : state.job().executor();
        if (call.size() > 1) return body({call, *checked, arguments.out, executor});
        RunLocalMatmul(*checked, arguments.out, &executor);
        call.Synchronize();
      });
}

void ConvertInParallel(Executor& executor, const ConstMatrixView& from, const MatrixView& to) {
  constexpr int64_t kGrainElements = 32768;
  if (from.empty()) return;
  ParallelFor(executor, from.rows, CeilDiv(kGrainElements, from.cols), [&](Range rows) {
    Convert(from.Rows(rows.begin, rows.size), to.Rows(rows.begin, rows.size));
  });
}

}  // namespace tileweave::internal
