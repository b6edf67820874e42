// Decides which tiles need memory, and which can have that of an earlier one.
#pragma once

#include "compiler/tile/control.h"

namespace tileweave::cpu {

using namespace tile;

// It can be computed for any run of its elements, from the same run of the inputs that it streams.
bool IsFormula(Operation* op);
// Whether the user takes the tile run by run, so that it need not lie in memory.
bool Streams(mlir::OpOperand& use);

class Plan {
 public:
  explicit Plan(Operation* function);

  // Its readers compute it, if it is a formula or a product, or else read its source's memory.
  bool IsDeferred(Value tile) const { return deferred_.contains(tile); }

  // Whether `op` may write a result of the same type over `tile`. If so, no later op may.
  bool TakeOver(Value tile, Operation* op);

 private:
  // The op in whose code a tile's elements are really read.
  struct Read {
    Operation* by;
    // It reads each just as it computes that one of its own.
    bool is_in_step;

    bool operator==(const Read&) const = default;
  };

  bool CanDefer(Operation* op) const;
  bool IsUpdate(Value tile, Operation* op) const;
  bool StaysAsItIs(Value window, Value tile) const;

  DenseSet<Value> written_;
  std::vector<Operation*> ops_;
  // Of an op, and of the last one within it.
  DenseMap<Operation*, size_t> positions_, ends_;
  DenseMap<Value, SmallVector<Read, 2>> reads_;
  // With the length of the longest chain of deferred tiles that starts there.
  DenseMap<Value, int> deferred_;
  DenseMap<Value, SmallVector<Operation*, 1>> takers_;
};

}  // namespace tileweave::cpu
