#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/activations.h"
#include "base/buffer.h"

namespace tileweave::internal {

// Private rows in the form in which they travel.
class DenseRows {
 public:
  DenseRows(Format format, int64_t rows, int64_t cols)
      : row_bytes_(RowBytes(format, cols)),
        memory_(rows * row_bytes_),
        view_(MutableActivations::Dense(memory_.data(), format, rows, cols)) {}

  const MutableActivations& view() const { return view_; }
  int64_t row_bytes() const { return row_bytes_; }
  std::byte* data() const { return memory_.data(); }
  std::span<std::byte> Bytes(Range rows) const {
    return {data() + rows.begin * row_bytes_, static_cast<size_t>(rows.size * row_bytes_)};
  }

 private:
  int64_t row_bytes_;
  Buffer memory_;
  MutableActivations view_;
};

// Whether the rows are in that form already.
inline bool IsDense(const Activations& rows) {
  return !rows.quantized() && rows.floats().col_stride == 1 &&
         rows.floats().row_stride == rows.cols();
}

}  // namespace tileweave::internal
