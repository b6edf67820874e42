#pragma once

#include <cstdint>

#include "base/hash.h"
#include "compute/isa.h"

namespace tileweave::internal {

// The first cache line of a packed weight that a framework holds as bytes.
struct PackedHeader {
  uint64_t magic = Hash("tileweave packed weight");
  int32_t version = 2;
  int32_t panel_cols = static_cast<int32_t>(ActiveIsa().gemm->panel_cols);
  int64_t rows = 0;
  int64_t cols = 0;
  uint32_t format = 0;
  uint32_t ordered = 0;
};

}  // namespace tileweave::internal
