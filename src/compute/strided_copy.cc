#include "compute/strided_copy.h"

#include <array>
#include <cstring>
#include <utility>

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
void CopyWords(Strided<const void> from, Strided<void> to, int64_t rows, int64_t cols) {
  constexpr int64_t kWidth = sizeof(Word), kSide = kVectorBytes / kWidth;
  const auto source = [&](int64_t i, int64_t j) {
    return static_cast<const std::byte*>(from.data) +
           (i * from.row_stride + j * from.col_stride) * kWidth;
  };
  const auto target = [&](int64_t i, int64_t j) {
    return static_cast<std::byte*>(to.data) + (i * to.row_stride + j * to.col_stride) * kWidth;
  };
  const bool transposes = from.row_stride == 1 && to.col_stride == 1;
  const int64_t whole_rows = transposes ? rows / kSide * kSide : 0,
                whole_cols = cols / kSide * kSide;
  for (int64_t j = 0; j < whole_cols; j += kSide) {
    for (int64_t i = 0; i < whole_rows; i += kSide) {
      TransposeSquare<Word>(source(i, j), from.col_stride * kWidth, target(i, j),
                            to.row_stride * kWidth, std::make_index_sequence<kSide>());
    }
  }
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = i < whole_rows ? whole_cols : 0; j < cols; ++j)
      std::memcpy(target(i, j), source(i, j), kWidth);
  }
}

}  // namespace

void CopyStrided(Strided<const void> from, Strided<void> to, int64_t rows, int64_t cols,
                 int64_t width) {
  if (to.col_stride != 1 && to.row_stride == 1) {
    std::swap(from.row_stride, from.col_stride);
    std::swap(to.row_stride, to.col_stride);
    std::swap(rows, cols);
  }
  (width == 1   ? CopyWords<uint8_t>
   : width == 2 ? CopyWords<uint16_t>
   : width == 4 ? CopyWords<uint32_t>
                : CopyWords<uint64_t>)(from, to, rows, cols);
}

}  // namespace tileweave::internal
