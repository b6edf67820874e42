#pragma once

#include <cstdint>
#include <limits>

#include "compiler/ir/machine.h"
#include "llvm/ADT/Hashing.h"

namespace tileweave::pto {

// The same value as MLIR's ShapedType::kDynamic.
constexpr int64_t kDynamic = std::numeric_limits<int64_t>::min();

enum class Order { kNone, kRowMajor, kColMajor };
enum class Pad { kNull, kZero, kMax, kMin };
enum class Compact { kNull, kNormal, kRowPlusOne };

// All of a tile's type but its element.
struct TileFormat {
  Space space = Space::kVec;
  int64_t rows = 1, cols = 1;
  int64_t valid_rows = rows, valid_cols = cols;
  // Of the boxes, or of the elements if there are none. The target decides it for a left tile, so
  // there it is always kRowMajor, and TileLayout has the truth.
  Order outer = Order::kRowMajor;
  // Of the elements within a box.
  Order inner = Order::kNone;
  // Bytes in a box.
  int64_t fractal = 512;
  Pad pad = Pad::kNull;
  Compact compact = Compact::kNull;

  bool operator==(const TileFormat&) const = default;
  bool IsBoxed() const { return inner != Order::kNone; }
  bool IsRowMajor() const { return outer == Order::kRowMajor; }
  bool IsPlain() const { return IsRowMajor() && !IsBoxed(); }
  bool IsNz() const { return !IsRowMajor() && inner == Order::kRowMajor; }
  bool IsZn() const { return IsRowMajor() && inner == Order::kColMajor; }
  bool HasStaticValid() const { return valid_rows != kDynamic && valid_cols != kDynamic; }
  // MX scales lie beside the left and right buffers, though their type says `scaling`.
  bool HoldsMxScales() const { return space == Space::kScaling && fractal == 32; }
};

// NOLINTNEXTLINE(readability-identifier-naming): LLVM looks for this name.
inline llvm::hash_code hash_value(const TileFormat& f) {
  return llvm::hash_combine(f.space, f.rows, f.cols, f.valid_rows, f.valid_cols, f.outer, f.inner);
}

// Where a tile's elements lie. A tile without boxes is taken to have boxes of one element.
struct TileLayout {
  TileLayout(const TileFormat& format, int64_t element_bytes, Arch arch);

  // In bytes from the first element.
  int64_t Offset(int64_t row, int64_t col) const {
    return row / box_rows * box_row_step + col / box_cols * box_col_step +
           row % box_rows * row_step + col % box_cols * col_step;
  }

  int64_t box_rows = 1, box_cols = 1;
  // Bytes between boxes, and between the elements of one.
  int64_t box_row_step, box_col_step, row_step = 0, col_step = 0;
  int64_t bytes;
  bool row_major;
};

}  // namespace tileweave::pto
