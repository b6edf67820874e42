#pragma once

#include <functional>
#include <string>

#include "tileweave/matrix.h"
#include "tileweave/quantized.h"

namespace tileweave::bench {

// out = a · transposed(b) by ggml_mul_mat on one thread, with the libraries in `folder`. The weight
// is in ggml's repacking buffer if that takes its type. It is computed once, and the function that
// is returned repeats that, rotating through `copies` of the weight.
std::function<void()> GgmlMatmul(const std::string& folder, const ConstMatrixView& a,
                                 const ConstQuantizedView& b, const MatrixView& out, int copies);

}  // namespace tileweave::bench
