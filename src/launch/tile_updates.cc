// The services that go through a tile an element at a time.
#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <vector>

#include "base/check.h"
#include "compute/tile_numbers.h"
#include "launch/tile_ref.h"
#include "launch/tile_services.h"

namespace tileweave::internal {
namespace {

template <typename T>
T& At(const TileRef& tile, int64_t row, int64_t col) {
  return reinterpret_cast<T*>(tile.data)[row * tile.row_stride + col * tile.col_stride];
}

template <typename T>
void Combine(const TileRef& from, const TileRef& to, Update kind) {
  for (int64_t j = 0; j < from.cols; ++j) {
    const T value = At<T>(from, 0, j);
    const std::atomic_ref target(At<T>(to, 0, j));
    if (kind == Update::kAdd) {
      target.fetch_add(value, std::memory_order_relaxed);
      continue;
    }
    // A NaN wins.
    T old = target.load(std::memory_order_relaxed);
    while (!std::isnan(old) && !(old >= value) &&
           !target.compare_exchange_weak(old, value, std::memory_order_relaxed)) {
    }
  }
}

TileRef RowOf(const TileRef& tile, int64_t row, int64_t cols) {
  return {ElementAt(tile, row, 0), tile.element, 1, cols, tile.row_stride, tile.col_stride};
}

std::string TextOf(const TileRef& tile, int64_t row, int64_t col) {
  const Element element = ElementOf(tile);
  if (element == Element::kI64) return fmt::to_string(At<int64_t>(tile, row, col));
  if (element == Element::kF64) return fmt::format("{:.6g}", At<double>(tile, row, col));
  uint64_t bits = 0;
  std::memcpy(&bits, ElementAt(tile, row, col), Bytes(element));
  const double value = DecodeElement(bits, element);
  return IsInteger(element) ? fmt::to_string(static_cast<int64_t>(value))
                            : fmt::format("{:.6g}", value);
}

}  // namespace

void SortRows(const TileRef& keys, const TileRef& indices, int64_t count) {
  thread_local std::vector<int64_t> records;
  records.resize(keys.cols);
  count = std::min(count, keys.cols);
  for (int64_t i = 0; i < keys.rows; ++i) {
    for (int64_t j = 0; j < keys.cols; ++j) records[j] = int64_t{At<int32_t>(keys, i, j)} << 32 | j;
    count < keys.cols ? std::ranges::partial_sort(records, records.begin() + count)
                      : std::ranges::sort(records);
    for (int64_t j = 0; j < count; ++j)
      At<int32_t>(indices, i, j) = static_cast<int32_t>(records[j]);
  }
}

void UpdateRows(const TileRef& from, const TileRef& to, const TileRef& indices, Update kind) {
  for (int64_t i = 0; i < from.rows; ++i) {
    const TileRef source = RowOf(from, i, from.cols);
    const TileRef target =
        RowOf(to, indices.data != nullptr ? At<int32_t>(indices, 0, i) : i, from.cols);
    if (kind == Update::kReplace) {
      CopyTile(source, target);
    } else {
      (ElementOf(from) == Element::kF32 ? Combine<float> : Combine<int32_t>)(source, target, kind);
    }
  }
}

void PrintValue(const char* text, const TileRef* value) {
  thread_local std::string line;
  line += text;
  if (value == nullptr) {
    line += '\n';
    std::fwrite(line.data(), 1, line.size(), stdout);
    std::fflush(stdout);
    line.clear();
  } else if (value->rows == 0 && value->row_stride == 0 && value->col_stride == 0) {
    line += TextOf(*value, 0, 0);
  } else {
    for (int64_t i = 0; i < value->rows; ++i) {
      line += '[';
      for (int64_t j = 0; j < value->cols; ++j) line += (j > 0 ? " " : "") + TextOf(*value, i, j);
      line += ']';
    }
  }
}

}  // namespace tileweave::internal
