#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "base/function_ref.h"
#include "ops/fused/collective.h"
#include "runtime/team/outer_terms.h"
#include "tileweave/export.h"
#include "tileweave/matmul.h"
#include "tileweave/moe.h"
#include "tileweave/team.h"

// The forms of the fused operators that tensors of more than two dimensions, and graph compilers,
// call for.
namespace tileweave::bridge {

using Fused = internal::Collective;
using internal::OuterTerms;

struct FusedOperands {
  FloatOrQuantized a;
  WeightRef b = ConstMatrixView();
  MatrixView out;
  MatmulOptions options;
  std::optional<MatrixView> gathered;
  // How many rows of `a` stand for one index of the dimension that is gathered or scattered.
  int64_t row_unit = 1;
  // A reduction is Σ (a · b + bias), each rank with its own bias or none.
  bool partial_bias = false;
};

TILEWEAVE_API void RunFused(const Team& team, Fused which, const FusedOperands& operands);

// MoeDispatch, or with `b` AllToAllVGroupedMatmul. The result has the type and columns of `like`,
// and is made once each expert's number of rows is known.
TILEWEAVE_API void RunMoeOutbound(
    const Team& team, const Routes& routes, const FloatOrQuantized& x, const Experts* b,
    const MatrixView& like, const MoeOptions& options,
    internal::FunctionRef<MatrixView(std::span<const int64_t>)> make_rows);

// Adds `terms` to the collective calls of `body`, and to any terms that they have already.
TILEWEAVE_API void WithTerms(const Team& team, const OuterTerms& terms,
                             internal::FunctionRef<void()> body);

// Collective. Throws kMismatch on all ranks unless all pass the same bytes, which it calls `what`.
TILEWEAVE_API void RequireSame(const Team& team, std::string_view what, std::string_view bytes);

}  // namespace tileweave::bridge
