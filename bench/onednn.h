#pragma once

#include <functional>
#include <optional>

#include "tileweave/matrix.h"

namespace tileweave::bench {

// out = a · b in BF16 with oneDNN, on copies of b that are reordered beforehand into the layout
// that it prefers. Nothing if oneDNN has no BF16 matmul for this CPU.
std::optional<std::function<void()>> OneDnnMatmul(const ConstMatrixView& a,
                                                  const ConstMatrixView& b, const MatrixView& out);

}  // namespace tileweave::bench
