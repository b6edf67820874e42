#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "base/function_ref.h"
#include "compute/matmul.h"
#include "ops/fused/cost_model.h"
#include "runtime/team/call.h"
#include "tileweave/matmul.h"
#include "tileweave/team.h"

namespace tileweave::internal {

// The most rows of one member that a round carries. More would gain nothing in the GEMM.
inline constexpr int64_t kMaxRoundRows = 512;

// Bounds the time between two looks for a dead peer.
inline constexpr int64_t kMaxColsPerThread = 8192;

// What a fused operator works with, once its arguments are checked.
struct FusedCall {
  Call& call;
  const Operands& operands;
  MatrixView out;
  Executor& executor;
  DType wire;  // Of partial sums.

  // May take a round, so none may be open.
  std::optional<RoundPlan> Plan(Collective collective, int64_t rows, int64_t width,
                                Format travelling) const;

  void Multiply(Schedule& schedule, Source& source, Sink& sink) const;

  // So many `rows` times those columns of the weight. Looks for dead peers between blocks.
  using RowFinder = FunctionRef<Activations(Range rows)>;
  using Storer = FunctionRef<void(int64_t row, int64_t col, const ConstMatrixView& sums)>;
  void Multiply(int64_t rows, Range cols, RowFinder find, Storer store) const;
};

// RunGemm, with a span for each block if the job is traced.
void RunTracedGemm(const Call& call, Schedule& schedule, Source& source, Sink& sink,
                   Executor& executor);

struct FusedArguments {
  Activations a;
  const WeightRef& b;
  const MatrixView& out;
  const MatmulOptions& options;
  int64_t pieces = 1;  // See Operands.
};

// Variants of the reducing operators that frameworks need.
struct ReductionForm {
  // Reduce-scatter keeps runs of this many rows together. It is positive, and divides M.
  int64_t row_unit = 1;
  // The result is Σ (a · b + bias), each rank with its own bias or none.
  bool partial_bias = false;
};

// A member's rows of a scattered result, which keeps runs of `unit` together.
inline Range ShardOf(int64_t rows, int64_t unit, int members, int member) {
  const Range runs = SplitEvenly(rows / unit, members, member);
  return {runs.begin * unit, runs.size * unit};
}

// `row_unit` only has to be the same on all ranks.
void RunAllGatherMatmul(const Team& team, const FusedArguments& arguments,
                        const std::optional<MatrixView>& gathered, int64_t row_unit);
void RunMatmulReduceScatter(const Team& team, const FusedArguments& arguments, ReductionForm form);
void RunMatmulAllReduce(const Team& team, const FusedArguments& arguments, ReductionForm form);
void RunAllToAllMatmul(const Team& team, const FusedArguments& arguments, int64_t row_unit);
void RunMatmulAllToAll(const Team& team, const FusedArguments& arguments, int64_t row_unit);

// The type of partial sums: the one asked for, or the team's.
DType WireOf(const Team& team, std::optional<DType> wanted);
void CheckWire(DType wire);
Term WireTerm(const Team& team, std::optional<DType> wanted);

// The format of an input, once it has been quantized to `activations`.
Term InputTerm(std::string_view name, const Activations& given, std::optional<Format> activations);

Executor& ExecutorOf(const Team& team, Executor* chosen);

// Call::Run for a fused operator. `check` adds to the checks on the inputs. In a team of one, a
// local matmul takes the place of `body`.
void RunFused(const Team& team, Collective which, std::initializer_list<Term> terms,
              const FusedArguments& arguments, FunctionRef<void(const Operands&)> check,
              FunctionRef<void(const FusedCall&)> body);

}  // namespace tileweave::internal
