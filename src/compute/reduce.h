#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "tileweave/dtype.h"
#include "tileweave/reduce_op.h"

namespace tileweave::internal {

// out[i] = inputs[0][i] op inputs[1][i] op ..., from left to right. `out` may be one of the
// inputs, of which there is at least one.
void Reduce(std::span<const void* const> inputs, void* out, int64_t count, DType dtype,
            ReduceOp op);

enum class ReduceOrder : uint8_t {
  kChain,  // From left to right.
  // The first inputs form as many pairs as leave a power of two, and then neighbours join, level by
  // level: ((0 + 1) + 2) + (3 + 4).
  kTree,
};

struct Addend {
  const void* data;
  DType dtype;
};

// The same for inputs whose types may differ among FP32, BF16 and FP16, as may that of `out`. An
// average is over `terms`, and is not for integers.
void ReduceMixed(std::span<const Addend> inputs, ReduceOrder order, void* out, DType out_type,
                 int64_t count, ReduceOp op, size_t terms);

// "sum", "average" and so on.
std::string_view Name(ReduceOp op);

}  // namespace tileweave::internal
