// Which of an NPU's spaces each tile is needed in.
#pragma once

#include "compiler/tile/control.h"
#include "compiler/to_pto/instructions.h"

namespace tileweave::to_pto {

// Only a product can write an accumulator, and it does so in place. So a tile stays in one if it is
// a product, or a product added to zeros or to such a tile that nothing else goes on adding to.
class Placement {
 public:
  struct Addition {
    Value previous;
    tile::MatmulOp product;
  };

  explicit Placement(FuncOp function);

  static bool IsZero(Value tile);
  bool IsSum(Value tile);
  bool IsSum(const tile::Variable& variable);
  // If the op is a map that the cube core does.
  std::optional<Addition> AddsInPlace(Operation* op);
  // The sum that a store can take straight from its accumulator, or null.
  Value StoredSum(tile::StoreOp store);

  bool InVec(Value tile);
  bool InMat(Value tile);
  // Whether the cube core loads it from global memory itself.
  static bool LoadsToMat(Value tile);

 private:
  static std::optional<Addition> AdditionOf(Operation* op);
  static SmallVector<Operation*> Overwriters(Value tile);
  static bool IsOverwrittenOnce(Value tile);
  bool CanGoOn(Value tile) { return IsZero(tile) || (IsSum(tile) && IsOverwrittenOnce(tile)); }
  Value BaseOf(Value tile, Region& region);
  Value StartOf(const tile::Variable& variable);

  DenseMap<Operation*, size_t> positions_;
  DenseMap<Value, Value> starts_;
  DenseMap<Value, bool> sums_;
};

// Whether each vector core of a block can take half of the rows of every tile.
bool CanHalve(FuncOp function, Placement& placement);

}  // namespace tileweave::to_pto
