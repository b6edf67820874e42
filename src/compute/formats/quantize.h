#pragma once

#include "base/activations.h"
#include "tileweave/executor.h"

namespace tileweave::internal {

// Converts, quantizes or dequantizes checked rows of one shape. If both are quantized they have one
// format.
void CopyRows(const Activations& from, const MutableActivations& to,
              ScaleRule rule = ScaleRule::kFloor);

// The same on all threads, if there are any and the matrix is large.
void CopyInParallel(Executor* executor, const Activations& from, const MutableActivations& to,
                    ScaleRule rule = ScaleRule::kFloor);

}  // namespace tileweave::internal
