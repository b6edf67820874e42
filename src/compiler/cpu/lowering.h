// Turns a kernel into LLVM IR. Its methods are spread over the files that the comments name.
#pragma once

#include "compiler/cpu/fusion.h"
#include "compiler/cpu/lanes.h"
#include "compiler/ir/program.h"
#include "llvm/IR/Module.h"

namespace tileweave::pto {

class Lowering {
 public:
  Lowering(func::FuncOp function, llvm::Module& module)
      : function_(function),
        module_(module),
        b_(module.getContext()),
        fusion_(FindFusion(function)) {}

  void Run();

 private:
  // A tile or a view, as in TileRef. A CPU has one memory, so tiles have no spaces and no boxes.
  struct Matrix {
    Ssa data;
    Element element;
    Ssa rows, cols, row_stride, col_stride;
  };
  // kLanes elements of a row. If `mask` is not null, only those that it selects exist.
  struct Span {
    Ssa row, col, mask;
  };

  // lower_control.cc
  Ssa Of(Value value) const { return values_.lookup(value); }
  Ssa Index(int64_t value) { return b_.getInt64(value); }
  llvm::Type* TypeOf(Value value);
  Ssa Variable(llvm::Type* type);
  Ssa Field(size_t offset, llvm::Type* type);
  void CallService(size_t offset, ArrayRef<Ssa> arguments);
  void Fail(Operation* op, StringRef message);
  void If(Ssa condition, llvm::function_ref<void()> then,
          llvm::function_ref<void()> otherwise = nullptr);
  void For(Ssa first, Ssa end, Ssa step, llvm::function_ref<void(Ssa)> body);
  void LowerBlock(Block& block, ArrayRef<Ssa> variables);
  void LowerRegions(Operation* op);
  Ssa LowerArithmetic(Operation* op);

  // lower_memory.cc
  Matrix Describe(Value tile, Value valid_rows, Value valid_cols);
  Ssa Allocate(Value tile);
  bool LowerHandle(Operation* any);
  Ssa Address(const Matrix& matrix, Ssa row, Ssa col);
  void CallWithTiles(size_t service, ArrayRef<Matrix> tiles, ArrayRef<Ssa> rest = {});
  void LowerProduct(const Instruction& op);
  void LowerGather(const Instruction& op);
  void LowerInstruction(const Instruction& op);

  // lower_loops.cc
  void ForRuns(Ssa row, Ssa cols, llvm::function_ref<void(const Span&)> body);
  Ssa Load(const Matrix& matrix, const Span& at);
  void Store(const Matrix& matrix, const Span& at, Ssa lanes);
  Ssa LoadNibbles(const Matrix& matrix, const Span& at);
  Ssa ReadStored(Value tile, const Span& at);
  // Wide values, or for a mask one bit for each element.
  Ssa Read(Value operand, Element element, const Span& at);
  Ssa ReadMask(Value mask, const Span& at);
  Ssa Compute(const Instruction& op, const Span& at);
  void LowerMap(const Instruction& op);
  void LowerReduction(const Instruction& op);

  func::FuncOp function_;
  llvm::Module& module_;
  CodeBuilder b_;
  Fusion fusion_;
  llvm::Function* code_ = nullptr;
  DenseMap<Value, Ssa> values_;
  DenseMap<Value, Matrix> matrices_;
  // For each tile that has no memory, the map that computes it.
  DenseMap<Value, Operation*> formulas_;
  // A map that the next reduction is to compute.
  Operation* postponed_ = nullptr;
  // What has been computed for the run at hand.
  DenseMap<Value, Ssa> computed_;
  int64_t tile_bytes_ = 0;
};

}  // namespace tileweave::pto
