// Turns a kernel into loops over vectors. Its methods are spread over the files that are named.
#pragma once

#include "compiler/cpu/lanes.h"
#include "compiler/cpu/plan.h"

namespace tileweave::cpu {

class Lowering {
 public:
  explicit Lowering(FuncOp kernel) : code_(kernel), plan_(code_.function()) {}

  // Gives the bytes that a block's tiles take.
  int64_t Run();

 private:
  // lower_memory.cc
  Matrix WindowOf(Value window);
  Matrix WindowFor(Value window, Value tile);
  // A tile that has no memory gets some now.
  Matrix InMemory(Value tile);
  Matrix PlaceFor(Value tile);
  void LowerBlock(Block& block);
  void LowerLoop(Operation* op);
  void LowerBranch(Operation* op);
  Matrix LowerView(Operation* any);
  Matrix LowerGather(GatherOp op);
  Matrix LowerProducer(Operation* any);
  Num IndexInto(const Matrix& table, const Matrix& indices, Num at);
  void LowerUpdate(Operation* op, internal::Update kind);
  void LowerOther(Operation* any);

  // lower_loops.cc
  void ForRuns(Num row, Num first, Value count, llvm::function_ref<void(const Span&)> body);
  Num Read(Value tile, const Span& at);
  Num ReadInput(Value input, const Shape& whole, const Span& at);
  Num ReadNibbles(const Matrix& pairs, const Span& at);
  Num Take(TakeOp op, const Span& at);
  Num Compute(Operation* any, const Span& at);
  void Store(Num lanes, const Matrix& target, const Span& at);
  // The tiles that a formula is computed from, without those that are only steps on the way.
  llvm::SetVector<Value> Leaves(Value tile);
  // Turns a factor of FP8 or FP4 into floats that include its scales, if it lies suitably.
  void Widen(Matrix& factor, Matrix& scales, bool is_right);
  Value Describe(MatmulOp product, const Matrix& sums);
  // From memory, or by its formula.
  void Write(Value tile, const Matrix& target);
  void Copy(const Matrix& from, const Matrix& to);
  // Where it is not null, `kept` gets the source too.
  Matrix Reduce(ReduceOp op, const Matrix* kept);
  Matrix Scan(ScanOp op);

  Frame code_;
  Plan plan_;
  DenseMap<Value, Matrix> matrices_;
  DenseMap<Value, Value> scratch_;
  // What has been computed for the run at hand.
  DenseMap<Value, Num> computed_;
};

}  // namespace tileweave::cpu
