#include <cstring>

#include "compute/convert.h"
#include "compute/strided_copy.h"
#include "compute/tile_numbers.h"
#include "launch/tile_ref.h"
#include "launch/tile_services.h"

namespace tileweave::internal {

void CopyTile(const TileRef& from, const TileRef& to) {
  const int64_t width = Bytes(ElementOf(to));
  if (to.rows == 0 || to.cols == 0) return;
  const auto source = AsMatrix(from), target = AsMatrix(to);
  if (from.element == to.element && from.col_stride == 1 && to.col_stride == 1) {
    for (int64_t i = 0; i < to.rows; ++i)
      std::memmove(to.data + i * to.row_stride * width, from.data + i * from.row_stride * width,
                   to.cols * width);
  } else if (from.element == to.element) {
    CopyStrided({from.data, from.row_stride, from.col_stride},
                {to.data, to.row_stride, to.col_stride}, to.rows, to.cols, width);
  } else if (source && target) {
    Convert(source->Slice(0, to.rows, 0, to.cols), *target);
  } else {
    for (int64_t i = 0; i < to.rows; ++i) {
      for (int64_t j = 0; j < to.cols; ++j) {
        uint64_t bits = 0;
        std::memcpy(&bits, ElementAt(from, i, j), Bytes(ElementOf(from)));
        bits = EncodeElement(DecodeElement(bits, ElementOf(from)), ElementOf(to));
        std::memcpy(ElementAt(to, i, j), &bits, width);
      }
    }
  }
}

}  // namespace tileweave::internal
