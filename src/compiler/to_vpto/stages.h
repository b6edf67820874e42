// A tile op on the vector unit, as the body of a loop over rows and registers.
#pragma once

#include <functional>

#include "compiler/to_vpto/places.h"

namespace tileweave::pto {

struct TileAccess {
  // The same element; its row's first; its row's first block, repeated; its column's first; any.
  enum class Kind : uint8_t { kSame, kRowStart, kRowBlock, kTopRow, kAny };
  Area area;
  Kind kind = Kind::kSame;
};

// One register of a loop. Where elements are narrower than its lanes, they lie in their low bytes.
struct Trip {
  Writer& writer;
  Value row, col, mask;

  Value MaskFor(Value vector) const {
    return writer.As(mask, MaskOf(writer.getContext(), WidthOf(vector)));
  }
};

struct Stage {
  Operation* op;
  Value rows, cols;
  // Those of kind kAny give their pointer, and the others a register.
  SmallVector<TileAccess, 2> reads;
  TileAccess write;
  std::function<Value(const Trip&, ArrayRef<Value>)> compute = {};
  // "add", "max" or "min", if it folds what it computes along the rows or the columns.
  StringRef folds = "";
  // Its lanes must be as wide as its elements.
  bool is_dense = false;
  // It shares its loop with no other: its places may lie off a block, or it leaves some out.
  bool is_alone = false;
  // It leaves out this corner.
  Value kept_rows = {}, kept_cols = {};
  bool stores = true;
};

// Throws NoLowering.
SmallVector<Stage, 1> StagesOf(Writer& writer, const Instruction& op);

// Whether both name the same bytes for each element of a loop of so many rows.
bool AreSame(const TileAccess& a, const TileAccess& b, Value rows);

// One vector scope. What one stage writes, a later one takes from its register.
void WriteLoop(Writer& writer, ArrayRef<Stage> stages);

}  // namespace tileweave::pto
