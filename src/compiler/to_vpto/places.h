// Tiles and views as the numbers that they stand for.
#pragma once

#include "compiler/ir/instruction.h"
#include "compiler/to_vpto/writer.h"

namespace tileweave::pto {

// Thrown for an op that has no lowering, before anything with an effect has been written.
struct NoLowering {
  std::string reason;
};
inline void NeedToLower(bool holds, StringRef reason) {
  if (!holds) throw NoLowering{reason.str()};
}

// A plain tile in vec.
struct Area {
  Type element;
  Value address;
  // Valid ones.
  Value rows, cols;
  // In bytes.
  int64_t row_step, col_step;
  // It lies within these bytes.
  int64_t begin, end;

  int64_t width() const { return Bytes(ElementOf(element)); }
  Area Transposed() const { return {element, address, cols, rows, col_step, row_step, begin, end}; }
  bool Overlaps(const Area& other) const { return begin < other.end && other.begin < end; }
};

// As it is where the writer stands.
Area AreaOf(Writer& writer, Value tile);
bool AreEqual(Value a, Value b);

// A tload or a tstore, as a DMA.
void LowerTransfer(Writer& writer, const Instruction& op);

}  // namespace tileweave::pto
