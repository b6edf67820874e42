#include "compute/convert.h"

#include <algorithm>
#include <array>

#include "base/matrix_checks.h"
#include "compute/isa.h"
#include "compute/strided_copy.h"

namespace tileweave {
namespace internal {
namespace {

constexpr int64_t kEdge = 32;

bool HasAdjacentColumns(const ConstMatrixView& view) {
  return view.col_stride == 1 || view.cols == 1;
}

void ConvertAdjacent(const ConstMatrixView& from, const MatrixView& to, const float* bias,
                     bool claim_next = false) {
  ActiveIsa().vector->convert[Index(from.dtype)][Index(to.dtype)](
      {from.data, from.row_stride, to.data, to.row_stride, from.rows, from.cols, bias, claim_next});
}

void Move(const ConstMatrixView& from, const MatrixView& to) {
  CopyStrided({from.data, from.row_stride, from.col_stride},
              {to.data, to.row_stride, to.col_stride}, from.rows, from.cols, Width(from.dtype));
}

// Goes through square tiles in L1, so that a transposed view is read one cache line at a time.
void ConvertStrided(const ConstMatrixView& from, const MatrixView& to, const float* bias) {
  std::array<float, kEdge * kEdge> gathered;
  std::array<float, kEdge * kEdge> converted;
  for (int64_t row = 0; row < from.rows; row += kEdge) {
    const int64_t rows = std::min(kEdge, from.rows - row);
    for (int64_t col = 0; col < from.cols; col += kEdge) {
      const int64_t cols = std::min(kEdge, from.cols - col);
      const float* tile_bias = bias != nullptr ? bias + col : nullptr;
      ConstMatrixView in = from.Slice(row, rows, col, cols);
      const MatrixView out = to.Slice(row, rows, col, cols);
      if (!HasAdjacentColumns(in)) {
        const auto staged = MatrixView::RowMajor(gathered.data(), from.dtype, rows, cols);
        Move(in, staged);
        in = staged;
      }
      if (HasAdjacentColumns(out)) {
        ConvertAdjacent(in, out, tile_bias);
      } else {
        const auto staged = MatrixView::RowMajor(converted.data(), to.dtype, rows, cols);
        ConvertAdjacent(in, staged, tile_bias);
        Move(staged, out);
      }
    }
  }
}

}  // namespace

void Convert(const ConstMatrixView& from, const MatrixView& to, const float* bias) {
  if (from.empty()) return;
  if (HasAdjacentColumns(from) && HasAdjacentColumns(to)) {
    ConvertAdjacent(from, to, bias);
  } else if (from.dtype == to.dtype && bias == nullptr && from.rows <= kEdge) {
    Move(from, to);
  } else {
    ConvertStrided(from, to, bias);
  }
}

void StoreSums(const ConstMatrixView& sums, const MatrixView& to, const float* bias) {
  if (!HasAdjacentColumns(to)) return Convert(sums, to, bias);
  ConvertAdjacent(sums, to, bias, /*claim_next=*/to.cols <= kMaxPanelCols);
}

}  // namespace internal

void CopyMatrix(const ConstMatrixView& from, const MatrixView& to) {
  internal::CheckInput("from", from);
  internal::CheckOutput("to", to, from.rows, from.cols);
  internal::CheckDisjoint("to", to, "from", from);
  internal::Convert(from, to);
}

}  // namespace tileweave
