#pragma once

#include <cstdint>

namespace tileweave::internal {

// Its strides count elements.
template <typename Void>
struct Strided {
  Void* data;
  int64_t row_stride, col_stride;
};

// Copies a matrix whose elements have 1, 2, 4 or 8 bytes. It is fast if that transposes it.
void CopyStrided(Strided<const void> from, Strided<void> to, int64_t rows, int64_t cols,
                 int64_t width);

}  // namespace tileweave::internal
