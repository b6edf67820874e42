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

// The same in FP32, between any two of FP32, BF16 and FP16. An average is over `terms`.
void ReduceInFp32(std::span<const void* const> inputs, DType in_type, void* out, DType out_type,
                  int64_t count, ReduceOp op, size_t terms);

// "sum", "average" and so on.
std::string_view Name(ReduceOp op);

}  // namespace tileweave::internal
