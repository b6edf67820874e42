#include "compiler/ir/tile_format.h"

#include <utility>

#include "llvm/Support/MathExtras.h"

namespace tileweave::pto {

TileLayout::TileLayout(const TileFormat& format, int64_t element_bytes, Arch arch)
    : row_major(format.space == Space::kLeft ? arch == Arch::kA3 : format.IsRowMajor()) {
  if (format.IsBoxed()) {
    box_rows = 16;
    box_cols = format.fractal == 1024 ? 16 : format.fractal == 32 ? 2 : 32 / element_bytes;
    row_step = box_cols * element_bytes;
    col_step = element_bytes;
    if (format.inner == Order::kColMajor) {
      std::swap(box_rows, box_cols);
      std::swap(row_step, col_step);
    }
  }
  const int64_t box_bytes = box_rows * box_cols * element_bytes;
  const int64_t down = llvm::divideCeilSigned(format.rows, box_rows);
  const int64_t across = llvm::divideCeilSigned(format.cols, box_cols);
  // The spare row takes room, but is no part of pto-isa's strides.
  const int64_t spare = format.compact == Compact::kRowPlusOne ? 1 : 0;
  if (row_major) {
    box_col_step = box_bytes;
    box_row_step = format.cols * box_rows * element_bytes;
    bytes = format.rows < box_rows ? across * box_bytes
                                   : down * (format.cols + spare) * box_rows * element_bytes;
  } else {
    box_row_step = box_bytes;
    box_col_step = format.rows * box_cols * element_bytes;
    bytes = across * (format.rows + spare) * box_cols * element_bytes;
  }
}

}  // namespace tileweave::pto
