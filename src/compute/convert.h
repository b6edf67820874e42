#pragma once

#include "tileweave/matrix.h"

namespace tileweave::internal {

// to = from + bias, for checked views of one shape and any strides. `bias` is null or has one
// value per column.
void Convert(const ConstMatrixView& from, const MatrixView& to, const float* bias = nullptr);

// Convert for sinks. A sink's next tile usually lies below the last, in other pages, where hardware
// prefetchers do not look; this fetches it while the microkernel computes it.
void StoreSums(const ConstMatrixView& sums, const MatrixView& to, const float* bias = nullptr);

}  // namespace tileweave::internal
