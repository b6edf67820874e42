#pragma once

#include "compiler/ir/dialect.h"

namespace tileweave::pto {

// The pipes that an instruction runs on.
struct Route {
  // It starts after what `first` has waited for, and is complete when `last` is.
  Pipe first, last;
};

// Such as "V" or "MTE2>MTE3".
Route RouteNamed(StringRef text);

// An op that has an OpSpec, seen through that spec.
class Instruction {
 public:
  // False if `op` is not an instruction.
  explicit Instruction(Operation* op)
      : op_(dyn_cast_or_null<InstructionOp>(op)), spec_(op_ ? &op_.getSpec() : nullptr) {}
  explicit operator bool() const { return op_ != nullptr; }

  Operation* op() const { return op_; }
  const OpSpec& spec() const { return *spec_; }
  Family family() const { return spec().family; }
  bool Is(Family wanted) const { return op_ && family() == wanted; }

  mlir::OperandRange Slot(size_t index) const;
  // These are empty or null if the op has no such slot, or nothing in it.
  ValueRange Operands(std::string_view slot) const;
  Value operator[](std::string_view slot) const;
  TileType Tile(std::string_view slot) const;
  // Whether what a slot holds goes into the result. A move uses an `fp` in vec only as scratch.
  bool Reads(const SlotSpec& slot) const;
  // The first output; else the result; else the first operand.
  Value Destination() const;
  void SetOptional(std::string_view slot, Value value) const;

  const OptionSpec* FindOption(StringRef name) const;
  // A choice or a string, or else its default.
  StringRef Text(StringRef option) const;
  // An integer or a flag, or else its default.
  int64_t Integer(StringRef option) const;
  // Whether it is there, and differs from its default.
  bool IsSet(StringRef option) const;

  // Null if the target has no path between the operands' spaces.
  std::optional<Route> FindRoute(Arch arch) const;
  // For a verified op.
  Route RouteOn(Arch arch) const;
  // The kind of core whose memory it names.
  Core NeededCore() const;

 private:
  InstructionOp op_;
  const OpSpec* spec_;
};

}  // namespace tileweave::pto
