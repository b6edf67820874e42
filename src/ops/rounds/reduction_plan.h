#pragma once

#include <cstddef>

#include "base/arithmetic.h"

namespace tileweave::internal {

// Whether an all-reduce of `bytes` should be a reduce-scatter and an all-gather. A rank then reads
// 2·(R-1)/R of the bytes from others instead of R-1 times them, but needs a second round, which
// costs about as much as reading 16 KiB. Both ways give the same bits.
constexpr bool ShouldReduceBySlices(int ranks, size_t bytes) {
  return ranks > 2 && bytes * (ranks - 1) * (ranks - 2) / ranks > 16 * kKiB;
}

}  // namespace tileweave::internal
