#include <array>
#include <cstring>
#include <utility>

#include "compute/convert.h"
#include "compute/tile_numbers.h"
#include "launch/tile_ref.h"
#include "launch/tile_services.h"

namespace tileweave::internal {
namespace {

// What every supported CPU has registers for.
constexpr int64_t kVectorBytes = 16;

// Interleaving row i with row i + n/2, log2(n) times over, transposes a square of n.
template <typename Word, size_t... kLane>
void TransposeSquare(const std::byte* from, int64_t from_pitch, std::byte* to, int64_t to_pitch,
                     std::index_sequence<kLane...> /*lanes*/) {
  using Vector [[gnu::vector_size(kVectorBytes)]] = Word;
  struct Row {
    Vector lanes;
  };
  constexpr int64_t kSide = sizeof...(kLane);
  std::array<Row, kSide> rows;
  (std::memcpy(&rows[kLane], from + int64_t{kLane} * from_pitch, kVectorBytes), ...);
#pragma GCC unroll 4
  for (int64_t done = 1; done < kSide; done *= 2) {
    const std::array<Row, kSide> old = rows;
#pragma GCC unroll 8
    for (int64_t i = 0; i < kSide / 2; ++i) {
      const Vector x = old[i].lanes, y = old[i + kSide / 2].lanes;
      rows[2 * i].lanes = __builtin_shufflevector(x, y, (kLane / 2 + kLane % 2 * kSide)...);
      rows[2 * i + 1].lanes =
          __builtin_shufflevector(x, y, (kSide / 2 + kLane / 2 + kLane % 2 * kSide)...);
    }
  }
  (std::memcpy(to + int64_t{kLane} * to_pitch, &rows[kLane], kVectorBytes), ...);
}

template <typename Word>
void CopyStrided(TileRef from, TileRef to) {
  constexpr int64_t kWidth = sizeof(Word), kSide = kVectorBytes / kWidth;
  const auto at = [](const TileRef& tile, int64_t i, int64_t j) {
    return tile.data + (i * tile.row_stride + j * tile.col_stride) * kWidth;
  };
  if (to.col_stride != 1 && to.row_stride == 1) {
    from = Flipped(from);
    to = Flipped(to);
  }
  const bool transposes = from.row_stride == 1 && to.col_stride == 1;
  const int64_t rows = transposes ? to.rows / kSide * kSide : 0, cols = to.cols / kSide * kSide;
  for (int64_t j = 0; j < cols; j += kSide) {
    for (int64_t i = 0; i < rows; i += kSide) {
      TransposeSquare<Word>(at(from, i, j), from.col_stride * kWidth, at(to, i, j),
                            to.row_stride * kWidth, std::make_index_sequence<kSide>());
    }
  }
  for (int64_t i = 0; i < to.rows; ++i) {
    for (int64_t j = i < rows ? cols : 0; j < to.cols; ++j)
      std::memcpy(at(to, i, j), at(from, i, j), kWidth);
  }
}

}  // namespace

void CopyTile(const TileRef& from, const TileRef& to) {
  const int64_t width = Bytes(ElementOf(to));
  if (to.rows == 0 || to.cols == 0) return;
  const auto source = AsMatrix(from), target = AsMatrix(to);
  if (from.element == to.element && from.col_stride == 1 && to.col_stride == 1) {
    for (int64_t i = 0; i < to.rows; ++i)
      std::memmove(to.data + i * to.row_stride * width, from.data + i * from.row_stride * width,
                   to.cols * width);
  } else if (from.element == to.element) {
    (width == 1   ? CopyStrided<uint8_t>
     : width == 2 ? CopyStrided<uint16_t>
     : width == 4 ? CopyStrided<uint32_t>
                  : CopyStrided<uint64_t>)(from, to);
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
