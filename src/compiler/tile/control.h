// Loops and branches, seen alike.
#pragma once

#include "compiler/tile/dialect.h"

namespace tileweave::tile {

inline bool IsLoop(Operation* op) { return isa<scf::ForOp, scf::WhileOp>(op); }
inline bool IsControl(Operation* op) { return IsLoop(op) || isa<scf::IfOp>(op); }

// Of a loop.
Block& BodyOf(Operation* loop);

// One of the values that a loop or a branch carries.
struct Variable {
  Operation* op = nullptr;
  unsigned index = 0;

  // Of a block's argument or an op's result. False if it is no loop or branch that carries it.
  static Variable Holding(Value value);
  // Of an operand that a loop starts from, or that is yielded. False for any other.
  static Variable Taking(mlir::OpOperand& use);
  // Those that hold tiles.
  static std::vector<Variable> TilesOf(Operation* op);

  explicit operator bool() const { return op != nullptr; }
  Value result() const { return op->getResult(index); }
  // These two are null in a branch.
  Value start() const;
  Value argument() const;
  // What the body, or each arm, yields.
  SmallVector<Value, 2> ends() const;
};

// The tile.sized of a carried value; null if nothing uses it.
Value SizedOf(Value carried);

// Whether a loop lies around `op` that does not lie around the definition of `value`.
bool RepeatsFor(Operation* op, Value value);

// Whether the two stand in different arms of one branch.
bool AreAlternatives(Operation* a, Operation* b);

}  // namespace tileweave::tile
