#pragma once

#include <optional>

#include "base/element.h"
#include "base/kernel_abi.h"
#include "tileweave/matrix.h"

namespace tileweave::internal {

inline Element ElementOf(const TileRef& tile) { return static_cast<Element>(tile.element); }

inline std::byte* ElementAt(const TileRef& tile, int64_t row, int64_t col) {
  return tile.data + (row * tile.row_stride + col * tile.col_stride) * Bytes(ElementOf(tile));
}

inline TileRef Flipped(const TileRef& tile) {
  return {tile.data, tile.element, tile.cols, tile.rows, tile.col_stride, tile.row_stride};
}

// If the GEMM can read it as it is.
inline std::optional<MatrixView> AsMatrix(const TileRef& tile) {
  const Element element = ElementOf(tile);
  if (element != Element::kF32 && element != Element::kBf16 && element != Element::kF16)
    return std::nullopt;
  const DType dtype = element == Element::kF32    ? DType::kFp32
                      : element == Element::kBf16 ? DType::kBf16
                                                  : DType::kFp16;
  return MatrixView{tile.data, dtype, tile.rows, tile.cols, tile.row_stride, tile.col_stride};
}

}  // namespace tileweave::internal
