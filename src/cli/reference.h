#pragma once

#include <cstdint>

#include "base/function_ref.h"
#include "cli/band.h"
#include "cli/inputs.h"

namespace tileweave::cli {

// Compares every element of `result` with a float64 product of the values as they are stored.
// For an all-reduce each rank takes its share of the rows, and the hashes cover the rest.
// `progress` receives the share of the work that is done.
Verdict CheckResult(const Workload& workload, const Inputs& inputs, int rank, const Matrix& result,
                    Executor& executor, internal::FunctionRef<void(double)> progress);

// A bound on the memory that CheckResult takes.
double ReferenceBytes(const Workload& workload);

}  // namespace tileweave::cli
