#pragma once

#include "tileweave/matrix.h"

namespace tileweave::internal {

// to = from + bias, for checked views of one shape and any strides. `bias` is null or has one
// value per column.
void Convert(const ConstMatrixView& from, const MatrixView& to, const float* bias = nullptr);

}  // namespace tileweave::internal
