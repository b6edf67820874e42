// Between global memory and vec.
#pragma once

#include "compiler/to_pto/vector_unit.h"

namespace tileweave::to_pto {

struct Window {
  Value pointer;
  Num offset;
  Shape shape;
  Num row_stride, col_stride;

  Element element() const { return pto::ElementOf(pointer.getType()); }
  Window Flipped() const { return {pointer, offset, shape.Flipped(), col_stride, row_stride}; }
  Window Row(Value row) const {
    return {pointer,
            offset + row_stride * row,
            {offset.Like(1), shape.cols, 1, shape.most_cols},
            row_stride,
            col_stride};
  }
  bool HasGapsInRows() const { return shape.most_cols > 1 && tile::KnownInteger(col_stride) != 1; }
  bool HasGapsEverywhere() const { return HasGapsInRows() && Flipped().HasGapsInRows(); }
};

class Transfers {
 public:
  // Gives the buffer to load into.
  using Allocator = llvm::function_ref<Value(TileType, const Shape&)>;

  explicit Transfers(VectorUnit& unit) : unit_(unit) {}

  Value Address(const Window& window, Element element);
  Value View(const Window& window, bool is_partition = false);

  Vec Load(const Window& window, Allocator allocate = nullptr);
  void Store(const Vec& tile, const Window& window, bool adds = false);
  Vec Gather(const Window& table, const Vec& indices, const Shape& shape);
  // `combine` is empty, "add" or "max". Without indices, the rows go to their own places.
  void Scatter(const Vec& tile, const Window& table, const Vec* indices, StringRef combine);
  void Put(const Window& from, const Window& to);

  // Only what the kernel writes can be stale in the scalar cache.
  Num Get(const Window& window, bool may_change);
  void Set(Value number, const Window& window);

 private:
  bool MovesFlipped(const Window& window) const;
  Value RowOf(Value buffer, Value row, const Shape& shape);
  Num IndexInto(const Window& table, const Vec& indices, Value at);

  VectorUnit& unit_;
};

}  // namespace tileweave::to_pto
