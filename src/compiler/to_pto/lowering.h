// Puts pto ops beside each op of a kernel. Its methods are spread over the files that are named.
#pragma once

#include "compiler/to_pto/bodies.h"
#include "compiler/to_pto/placement.h"
#include "compiler/to_pto/split.h"
#include "compiler/to_pto/transfers.h"

namespace tileweave::to_pto {

class Lowering {
 public:
  Lowering(VectorUnit& unit, SplitHints& hints);

  void Run();

 private:
  // lowering.cc
  Shape ShapeInVec(Value tile);
  Window WindowOf(Value window, const Shape& shape);
  Window WindowOf(Value window);
  // The part that this vector core moves.
  Window WindowInVec(Value window, Value tile);
  Value NextSlot(tile::LoadOp load, int64_t slots, TileType type, const Shape& shape);
  void LowerBlock(Block& block);
  void LowerControl(Operation* op);
  void LowerYield(Operation* op);
  void LowerProducer(Operation* op);
  Vec Compute(Operation* any);
  void LowerStore(tile::StoreOp op);
  void LowerPrint(tile::PrintOp op);
  void LowerOther(Operation* any);

  // products.cc
  Value NewSums(Value tile);
  Value ZeroSums(Value tile);
  Value FactorInMat(Value tile);
  Vec SumsInVec(Value tile);
  void LoadScales(const Window& rows, Value staged, bool is_left);
  Value Scales(Value tile, Value factor, bool is_left);
  void Multiply(tile::MatmulOp product, Value sums, bool adds);

  VectorUnit& unit_;
  SplitHints& hints_;
  Transfers transfers_{unit_};
  Placement placement_;
  DenseSet<Value> written_;
  // The buffers of the variables whose extents differ between the arms of their branch.
  DenseSet<Value> open_;
  // The table of the ranks' windows, and which vector core this is if each has half of the rows.
  Value context_, half_;
  DenseMap<Value, Value> scratch_, mats_, sums_;
  DenseMap<Value, Vec> vecs_;
  DenseMap<Value, Mask> masks_;
};

}  // namespace tileweave::to_pto
