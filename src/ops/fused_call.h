#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "base/function_ref.h"
#include "compute/matmul.h"
#include "runtime/call.h"
#include "tileweave/matmul.h"
#include "tileweave/team.h"

namespace tileweave::internal {

// The most rows of one member that a round carries. More would gain nothing in the GEMM.
inline constexpr int64_t kMaxRoundRows = 512;

// What a fused operator works with, once its arguments are checked.
struct FusedCall {
  Call& call;
  const Operands& operands;
  MatrixView out;
  Executor& executor;
};

struct FusedArguments {
  const ConstMatrixView& a;
  const WeightRef& b;
  const MatrixView& out;
  const MatmulOptions& options;
};

// Call::Run for a fused operator. `check` adds to the checks on the inputs. In a team of one, a
// local matmul takes the place of `body`.
void RunFused(const Team& team, std::string_view name, std::initializer_list<Term> terms,
              const FusedArguments& arguments, FunctionRef<void(const Operands&)> check,
              FunctionRef<void(const FusedCall&)> body);

// Convert, on all threads if the matrix is large.
void ConvertInParallel(Executor& executor, const ConstMatrixView& from, const MatrixView& to);

}  // namespace tileweave::internal
