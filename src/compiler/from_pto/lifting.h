// Each space of a core becomes one scratch memory, with the bytes where an NPU has them. So tiles
// that share addresses share elements, and each instruction loads, computes and stores.
#pragma once

#include "compiler/from_pto/from_pto.h"
#include "compiler/from_pto/numbers.h"
#include "compiler/ir/instruction.h"
#include "compiler/ir/program.h"

namespace tileweave::pto::from_pto {

// What a value of `pto` has become. Only its numbers can pass through loops and branches.
struct Handle {
  // A scalar is its number. A pointer has its address in bytes; a tile that and its valid extents;
  // a view that, its extents and its strides.
  SmallVector<Num, 3> numbers;
  Value memory = {};
  // Of a tile's storage, or the name of a view's layout.
  TileType storage = {};
  StringRef layout = {};
  // Of a tile whose numbers change: the memory that has them instead.
  Value cells = {};
};

// Elements in a memory. The offset and the strides count them.
struct Matrix {
  Value memory;
  Type element;
  Num offset, row_stride, col_stride;
  tile::Shape shape;

  Matrix From(Num::Term row, Num::Term col) const;
  Matrix Sized(const tile::Shape& other) const {
    return {memory, element, offset, row_stride, col_stride, other};
  }
  Matrix Flipped() const {
    return {memory, element, offset, col_stride, row_stride, shape.Flipped()};
  }
};

class Lifting {
 public:
  Lifting(func::FuncOp function, const LiftOptions& options, Lifted& result);
  void Run();

 private:
  using Body = llvm::function_ref<Value(ArrayRef<Num>)>;

  // program.cc
  void LiftBlock(Block& block);
  void LiftOp(Operation* op);
  void LiftScalar(Operation* op);
  void LiftControl(Operation* op);
  void LiftCall(func::CallOp call);
  void Carry(Value value, ValueRange& numbers);
  SmallVector<Value> Flatten(ValueRange values);
  Num Identity(StringRef name, Type type);
  void Check(Value holds, const std::string& message);
  Num Number(Value value) { return handles_.at(value).numbers[0]; }
  Num Index(Value value) { return Number(value).As("index_cast", code_.builder().getIndexType()); }

  // handles.cc
  bool MakeHandle(Operation* any);
  Handle HandleOf(Value value);
  Handle NewTile(TileType type, Num address, Value rows, Value cols);
  void SetValid(Handle& tile, TileType type, Value rows, Value cols);
  void Give(Value value, Handle handle);
  void Update(const Handle& tile);
  Value Scratch(int64_t bytes);
  tile::Shape Valid(Value tile);

  // memory.cc
  Value Window(const Matrix& matrix);
  Matrix One(Value memory, Type element, Num offset);
  // That part of a tile. One in boxes is copied to plain rows before, or from there after.
  void Use(Value tile, Num::Term row, Num::Term col, const tile::Shape& shape, Role role,
           llvm::function_ref<void(const Matrix&)> body);
  Value Load(const Matrix& matrix);
  void Store(Value value, const Matrix& matrix);
  Value Read(Value tile, const tile::Shape& shape);
  void Write(Value tile, Value value);
  Num Get(const Matrix& one);
  void Set(const Matrix& one, Num value);
  void Copy(const Instruction& op, const Matrix& from, const Matrix& to);
  void CopyPart(const Instruction& op, Value src, std::array<Num, 2> from, std::array<Num, 2> to,
                const tile::Shape& shape);
  void Pad(Value tile, const tile::Shape& kept, Num rows, Num cols);
  void Transfer(const Instruction& op);
  void Move(const Instruction& op);
  void AccessScalar(Operation* op);

  // compute.cc
  template <typename Op, typename... Operands>
  Value Produce(const tile::Shape& shape, Type element, Operands... operands) {
    const auto type = mlir::RankedTensorType::get({shape.most_rows, shape.most_cols}, element);
    return code_.builder().create<Op>(code_.location(), type, shape.rows, shape.cols, operands...);
  }
  void FillBody(Value tile, mlir::TypeRange elements, Body body);
  Value Map(const tile::Shape& shape, Type element, ValueRange inputs, Body body);
  // Between the elements in memory and those that are computed with: f32, i32 or i64.
  Value Widen(Value stored, Type element);
  Value Narrow(Value wide, Type element);
  Value ReadWide(Value tile, const tile::Shape& shape);
  Num Rounded(Num scalar, Type element);
  Num ScalarAs(Value scalar, Type element);
  Value Counting(const tile::Shape& shape, int axis);
  void Apply(const Instruction& op, ValueRange inputs);
  void Compute(const Instruction& op);
  void Broadcast(const Instruction& op);
  void Reduce(const Instruction& op);
  void Convert(const Instruction& op);
  void Multiply(const Instruction& op);
  void Gather(const Instruction& op);
  void Compare(const Instruction& op);
  void Select(const Instruction& op);

  func::FuncOp source_, target_;
  const LiftOptions& options_;
  Lifted& result_;
  Functions functions_;
  Arch arch_;
  tile::Code code_;
  Operation* op_;
  Num subblock_;
  DenseMap<Value, Handle> handles_;
  std::map<Space, Value> spaces_;
  // In bytes, of each memory whose accesses are checked.
  DenseMap<Value, Num> sizes_;
  DenseMap<Value, size_t> positions_;
};

inline void NeedToLift(bool holds, Operation* op, StringRef reason) {
  Expect(holds, op, "it runs only in the simulator and on an NPU, since {}", reason);
}

}  // namespace tileweave::pto::from_pto
