#pragma once

#include <cstdint>

#include "base/function_ref.h"
#include "cli/inputs.h"

namespace tileweave::cli {

// How one rank's result compares with the reference.
struct Verdict {
  int64_t wrong = 0;  // Elements outside their tolerance.
  // The element whose error is the largest share of its tolerance.
  double worst_share = 0;
  int64_t row = 0;
  int64_t col = 0;
  double value = 0;
  double expected = 0;
  double tolerance = 0;
  uint64_t hash = 0;  // Of the whole result.
};

// Compares every element of `result` with a float64 product that shares no code with the kernels.
// For an all-reduce each rank takes its share of the rows, and the hashes cover the rest.
// `progress` receives the share of the work that is done.
Verdict CheckResult(const Workload& workload, const Inputs& inputs, int rank, const Matrix& result,
                    Executor& executor, internal::FunctionRef<void(double)> progress);

// A bound on the memory that CheckResult takes.
double ReferenceBytes(const Workload& workload);

}  // namespace tileweave::cli
