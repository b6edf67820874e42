#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cli/fused_fixture.h"

namespace tileweave::bench {

// One way to do out = a · b in FP32 with a BLAS library, which holds its own copies of b.
struct BlasGemm {
  std::string name;
  std::function<void(const ConstMatrixView& a, const MatrixView& out)> call;
};

// OpenBLAS and BLIS, each with b stored as [K,N] and as [N,K]. One row is a gemv; two rows are
// tried as a gemm and as two gemvs.
std::vector<BlasGemm> BlasGemms(const ConstMatrixView& b, int64_t rows);

}  // namespace tileweave::bench
