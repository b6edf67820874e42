// An instruction's operands as pto-isa gets them, which is what the facts of its record speak of.
#pragma once

#include "compiler/ir/amount.h"
#include "compiler/ir/instruction.h"

namespace tileweave::pto {

struct Shape {
  // Whether its elements are in a set such as "i8 f32".
  bool Is(const char* types) const;
  // Whether it is in one of some spaces, such as "vec mat".
  bool In(const char* spaces) const;

  // Null if the slot is empty. Then nothing below holds.
  Value value;
  bool given = false, view = false;
  // How many operands the slot has. The first is described.
  int64_t count = 0;
  Element element = Element::kOther;
  // Bytes in an element, and elements in a block of 32 bytes and in a vector of 256.
  int64_t size = 1, block = 32, vector = 256;

  // A tile's valid extents. A view's last extent is `cols`, and its others multiply to `rows`.
  Amount rows, cols;
  // Of a tile: its extents, and those of its C++ type, in which a window has its source's.
  int64_t all_rows = 0, all_cols = 0, height = 0;
  // Of a view, the stride between rows.
  Amount pitch;
  // It is a window with other elements between its rows, or its columns.
  bool narrowed = false;
  // Its C++ type has that valid extent as a constant; `whole` if both are all that it has.
  bool fixed_rows = false, fixed_cols = false, whole = false;
  // For a view, `boxed` says that it has the layout nz or that of MX scales.
  bool row_major = false, boxed = false, plain = false, nz = false, zn = false, compact = false;
  // 1 with compact=row_plus_one.
  int64_t spare_rows = 0;
  Pad pad = Pad::kNull;
  Amount address = Amount::Unknown();

  // Of a view: its last stride; the product of all but its last two extents; and whether all rows
  // are `pitch` apart.
  Amount step, layers, even;

  // An integer's value, or the event id of a DMA session.
  Amount number = Amount::Unknown();

  // Sets what follows from a view's extents and strides.
  void SetView(ArrayRef<Amount> extents, ArrayRef<Amount> strides);
};

struct Shapes {
  // As far as constants tell.
  explicit Shapes(const Instruction& instruction_in);

  // "out" is the op's destination, which may be its result.
  const Shape& operator[](std::string_view slot) const;
  // Whether a choice is one of some words.
  bool Is(const char* option, const char* words) const;
  bool IsSet(const char* option) const { return instruction.IsSet(option); }
  int64_t Integer(const char* option) const { return instruction.Integer(option); }
  bool Has(const char* attribute) const { return instruction.op()->hasAttr(attribute); }

  Instruction instruction;
  // By slot, and then the result, if that is the destination.
  SmallVector<Shape, 4> slots;
};

// What a fact comes to for one op. FactKind says what the numbers mean.
struct Claim {
  Amount holds, rows, cols, bound;
  const Fact* fact = nullptr;

  bool Is(FactKind kind) const { return fact->kind == kind; }
};

}  // namespace tileweave::pto
