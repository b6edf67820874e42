#pragma once

#include <cstddef>
#include <cstdint>

#include "tileweave/format.h"

namespace tileweave::internal {

// Rounds whole blocks to a format of Rounding::kSearch: a byte for each code, and their records.
// A block that holds an infinity or NaN, or that no FP16 scale reaches, gets a NaN scale.
void SearchScales(Format format, const float* values, int64_t count, uint8_t* codes,
                  std::byte* records);

}  // namespace tileweave::internal
