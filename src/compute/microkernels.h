#pragma once

#include <cstdint>
#include <span>

#include "compute/kernels/microkernel.h"

namespace tileweave::internal {

// The active instruction set's rows for a weight's format, the best first. The last takes any tile.
std::span<const Microkernel> MicrokernelsFor(Format weight);

constexpr bool Matches(const Microkernel& row, Format activations, int64_t rows, int64_t depth) {
  return row.activations.value_or(activations) == activations && rows <= row.most_rows &&
         depth <= row.most_depth;
}

// The format in which rows had best meet a weight: `wanted` if it has kernels of its own for that,
// and otherwise FP32, since rounding them would gain nothing.
Format WorthwhileFormat(Format wanted, Format weight, int64_t depth);

}  // namespace tileweave::internal
