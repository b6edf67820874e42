#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "base/function_ref.h"
#include "compute/matmul.h"
#include "ops/cost_model.h"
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
  DType wire;  // Of partial sums.

  // May take a round, so none may be open.
  std::optional<RoundPlan> Plan(Collective collective, int64_t rows, int64_t width,
                                DType travelling) const;

  // RunGemm on this call's threads, with a span for each block if the job is traced.
  void Multiply(Schedule& schedule, Source& source, Sink& sink) const;
};

struct FusedArguments {
  const ConstMatrixView& a;
  const WeightRef& b;
  const MatrixView& out;
  const MatmulOptions& options;
};

// Variants of the reducing operators that frameworks need.
struct ReductionForm {
  // Reduce-scatter keeps runs of this many rows together. It is positive, and divides M.
  int64_t row_unit = 1;
  // The result is Σ (a · b + bias), each rank with its own bias or none.
  bool partial_bias = false;
};

// `row_unit` only has to be the same on all ranks.
void RunAllGatherMatmul(const Team& team, const FusedArguments& arguments,
                        const std::optional<MatrixView>& gathered, int64_t row_unit);
void RunMatmulReduceScatter(const Team& team, const FusedArguments& arguments, ReductionForm form);
void RunMatmulAllReduce(const Team& team, const FusedArguments& arguments, ReductionForm form);

Term WireTerm(const Team& team, const MatmulOptions& options);

// Call::Run for a fused operator. `check` adds to the checks on the inputs. In a team of one, a
// local matmul takes the place of `body`.
void RunFused(const Team& team, std::string_view name, std::initializer_list<Term> terms,
              const FusedArguments& arguments, FunctionRef<void(const Operands&)> check,
              FunctionRef<void(const FusedCall&)> body);

// Convert, on all threads if the matrix is large.
void ConvertInParallel(Executor& executor, const ConstMatrixView& from, const MatrixView& to);

}  // namespace tileweave::internal
