#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "tileweave/dtype.h"
#include "tileweave/export.h"

namespace tileweave {

// A matrix in memory that the caller owns. Strides count elements, and may be zero or negative.
template <typename Void>
struct BasicMatrixView {
  Void* data = nullptr;
  DType dtype = DType::kFp32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t row_stride = 0;
  int64_t col_stride = 1;

  static BasicMatrixView RowMajor(Void* data, DType dtype, int64_t rows, int64_t cols) {
    return {data, dtype, rows, cols, cols, 1};
  }

  bool empty() const { return rows == 0 || cols == 0; }

  Void* At(int64_t row, int64_t col) const {
    using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
    if (data == nullptr) return nullptr;
    const auto element = static_cast<int64_t>(SizeOf(dtype));
    return static_cast<Byte*>(data) + (row * row_stride + col * col_stride) * element;
  }

  BasicMatrixView Slice(int64_t row, int64_t num_rows, int64_t col, int64_t num_cols) const {
    return {At(row, col), dtype, num_rows, num_cols, row_stride, col_stride};
  }

  BasicMatrixView Rows(int64_t row, int64_t num_rows) const {
    return Slice(row, num_rows, 0, cols);
  }

  BasicMatrixView Transposed() const { return {data, dtype, cols, rows, col_stride, row_stride}; }

  // NOLINTNEXTLINE(google-explicit-constructor): as T* converts to const T*.
  operator BasicMatrixView<const void>() const
    requires(!std::is_const_v<Void>)
  {
    return {data, dtype, rows, cols, row_stride, col_stride};
  }
};

using MatrixView = BasicMatrixView<void>;
using ConstMatrixView = BasicMatrixView<const void>;

// Copies between FP32, BF16 and FP16 matrices of one shape, rounding to nearest even.
TILEWEAVE_API void CopyMatrix(const ConstMatrixView& from, const MatrixView& to);

}  // namespace tileweave
