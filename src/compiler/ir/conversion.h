// How a tcvt really rounds, which is not always as it asks.
#pragma once

#include "compiler/ir/instruction.h"
#include "compute/tile_numbers.h"
#include "llvm/ADT/StringSwitch.h"

namespace tileweave::pto {

// Only FP16 can be rounded to odd, and FP8 only to the nearest.
inline internal::Narrowing NarrowingOf(const Instruction& op) {
  using internal::RoundTo;
  const Element from = ElementOf(op.Tile("src")), to = ElementOf(op.Tile("dst"));
  const bool truncates = IsInteger(to) && !IsInteger(from);
  const bool is_fixed =
      ElementIn(to, "e4m3 e5m2") || (from == Element::kI32 && to == Element::kF16);
  const RoundTo fallback = truncates ? RoundTo::kZero : RoundTo::kNearestEven;
  const RoundTo round =
      llvm::StringSwitch<RoundTo>(is_fixed ? "RINT" : op.Text("rmode"))
          .Case("ROUND", RoundTo::kNearestAway)
          .Case("FLOOR", RoundTo::kDown)
          .Case("CEIL", RoundTo::kUp)
          .Case("TRUNC", RoundTo::kZero)
          .Case("ODD", from == Element::kF32 && to == Element::kF16 ? RoundTo::kOdd : fallback)
          .Case("NONE", fallback)
          .Default(RoundTo::kNearestEven);
  return {round, (truncates && Bytes(to) >= 4) || op.Text("satmode") == "ON"};
}

}  // namespace tileweave::pto
