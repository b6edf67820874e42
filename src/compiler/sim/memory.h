// Simulated memory, and matrices of elements within it.
#pragma once

#include "compiler/ir/dialect.h"
#include "compiler/sim/shadow.h"
#include "compiler/sim/tags.h"
#include "compute/tile_math.h"
#include "compute/tile_numbers.h"

namespace tileweave::pto {

using internal::Narrowing;
using internal::Plane;

// One space of one core, or one argument on one rank.
struct Memory {
  // Makes room for the bytes below `end`.
  void Grow(int64_t end);
  // It begins with these bytes, and has no others.
  void Give(ArrayRef<uint8_t> bytes);

  // For messages: "vec", or "argument 1 (%out)".
  std::string name;
  bool global = false;
  // Accesses must stay below this.
  int64_t limit = 0;
  // The end of all accesses so far.
  int64_t reach = 0;
  // Both stay empty while only sync is checked.
  std::vector<uint8_t> data;
  Tags tags;
  // It began with every byte defined; an undefined value has been written to it since it began.
  bool given = false, tainted = false;
  Shadow shadow;
};

// Element (i, j) lies at byte rows[i] + cols[j]. That describes boxed tiles as well as strided
// views.
struct Grid {
  Memory* memory = nullptr;
  Element element = Element::kU8;
  std::vector<int64_t> rows, cols;
  // What it is in the program; may be null.
  Value handle = {};

  int64_t NumRows() const { return std::ssize(rows); }
  int64_t NumCols() const { return std::ssize(cols); }
  bool empty() const { return rows.empty() || cols.empty(); }
  // Clipped at the edges.
  Grid Slice(int64_t row, int64_t num_rows, int64_t col, int64_t num_cols) const;
  Grid Transposed() const { return {memory, element, cols, rows, handle}; }
  // One row, with the elements in row-major order.
  Grid Flat() const;
  // Row-major, without gaps.
  static Grid Dense(Memory* memory, int64_t begin, Element element, int64_t num_rows,
                    int64_t num_cols);

  // Its bytes, in order, and merged where they touch.
  std::vector<ByteRun> Runs() const;
  // Whether all of those are defined.
  bool IsDefined() const;
};

// These move data and check nothing. Bytes that were never written are read with the tag
// `first_read`. If that is kDefined, all bytes count as defined.

// Between grids of one shape and one size of element.
void CopyElements(const Grid& from, const Grid& to, uint8_t first_read);
// Pairs give two columns each.
Plane Decode(const Grid& grid, uint8_t first_read);
void Encode(const Plane& plane, const Grid& grid, Narrowing narrowing = {});
// For grids that are defined throughout. The values are row-major.
void DecodeFloats(const Grid& grid, std::vector<float>& values);
void EncodeFloats(std::span<const float> values, const Grid& grid);
void AddFloats(std::span<const float> values, const Grid& grid);

}  // namespace tileweave::pto
