// What the checks of instructions are written with. Each names operands by their slots, and does
// nothing if an optional one is absent.
#pragma once

#include "compiler/ir/instruction.h"

namespace tileweave::pto {

enum class Axis { kRows, kCols };

inline int64_t Extent(TileType tile, Axis axis) {
  return axis == Axis::kRows ? tile->rows : tile->cols;
}
inline int64_t Valid(TileType tile, Axis axis) {
  return axis == Axis::kRows ? tile->valid_rows : tile->valid_cols;
}
inline const char* Name(Axis axis) { return axis == Axis::kRows ? "rows" : "columns"; }
inline Axis Other(Axis axis) { return axis == Axis::kRows ? Axis::kCols : Axis::kRows; }
// As far as the compiler can tell.
inline bool Agree(int64_t a, int64_t b) { return a == kDynamic || b == kDynamic || a == b; }
inline int64_t Times(int64_t extent, int64_t factor) {
  return extent == kDynamic ? kDynamic : extent * factor;
}
// The valid extent, or the most that it can be.
inline int64_t MostValid(TileType tile, Axis axis) {
  return Valid(tile, axis) == kDynamic ? Extent(tile, axis) : Valid(tile, axis);
}
// A tile with no valid elements makes its op do nothing.
inline bool IsEmpty(TileType tile) { return tile->valid_rows == 0 && tile->valid_cols == 0; }
// Saturates; kDynamic if an extent is.
int64_t ElementCount(ArrayRef<int64_t> shape);

// "f16, f32", for a message.
std::string ListTypes(StringRef set);

// `when` is a phrase such as "on A5", or empty.
void ExpectTypes(const Instruction& op, std::string_view slot, StringRef set,
                 std::string_view when = "");
void ExpectSameElement(const Instruction& op, std::string_view a, std::string_view b);
void ExpectSameWidth(const Instruction& op, std::string_view a, std::string_view b);
void ExpectLayout(const Instruction& op, std::string_view slot, LayoutRule rule);
// `why` says what the number is, as in "as src has".
void ExpectValid(const Instruction& op, std::string_view slot, Axis axis, int64_t wanted,
                 std::string_view why = "");
void ExpectSameValid(const Instruction& op, std::string_view a, std::string_view b,
                     std::optional<Axis> axis = {});
void ExpectExtent(const Instruction& op, std::string_view slot, Axis axis, int64_t wanted,
                  std::string_view why = "");
void ExpectBytes(const Instruction& op, std::string_view slot, int64_t least);
void ExpectRange(const Instruction& op, StringRef option, int64_t least, int64_t most);
// They do not share memory, as far as constant addresses and views tell.
void ExpectApart(const Instruction& op, std::string_view a, std::string_view b);

}  // namespace tileweave::pto
