#pragma once

#include <cstdint>
#include <span>

#include "base/function_ref.h"
#include "tileweave/moe.h"

namespace tileweave::internal {

// Gets each expert's number of rows, and returns the result to write them to.
using MakeRows = FunctionRef<MatrixView(std::span<const int64_t>)>;

// MoeDispatch, or with `b` AllToAllVGroupedMatmul. With `make_rows`, `out` gives only the type and
// the columns.
void RunMoeOutbound(const Team& team, const Routes& routes, const FloatOrQuantized& x,
                    const Experts* b, const MatrixView& out, const MoeOptions& options,
                    const MakeRows* make_rows);

}  // namespace tileweave::internal
