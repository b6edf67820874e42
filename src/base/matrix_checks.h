#pragma once

#include <cstdint>
#include <string_view>

#include "base/activations.h"
#include "tileweave/matrix.h"

// Checks on matrix arguments. Each throws kInvalidArgument, and calls the argument `name`.
namespace tileweave::internal {

// An FP32, BF16, FP16 or quantized matrix whose elements are aligned and addressable.
void CheckInput(std::string_view name, const Activations& view);

// As CheckInput, with the given shape and no two elements at one address.
void CheckOutput(std::string_view name, const Activations& view, int64_t rows, int64_t cols);

// Column slices of one wider matrix are disjoint; other interleaved views count as overlapping.
void CheckDisjoint(std::string_view name, const ConstMatrixView& view, std::string_view other_name,
                   const Activations& other);

}  // namespace tileweave::internal
