#pragma once

#include <cstdint>

namespace tileweave {

// Reductions combine ranks in rank order; floats within each host first, and then the hosts in one
// fixed tree.
// BF16 and FP16 are combined in FP32 and rounded once.
// Integer sums and products wrap; an integer average is exact, then truncated toward zero.
// The minimum and maximum of floats are NaN if any input is. The last three are bitwise, and take
// integers only.
enum class ReduceOp : uint8_t { kSum, kAverage, kProduct, kMin, kMax, kAnd, kOr, kXor };

}  // namespace tileweave
