// The function that runs a block: its memory, and its calls to the library.
#pragma once

#include "base/kernel_abi.h"
#include "compiler/tile/code.h"

namespace tileweave::cpu {

using namespace tile;

constexpr int kLanes = 16;

// A tile in memory, or a window, as in TileRef.
struct Matrix {
  Value data;
  Element element = Element::kOther;
  Shape shape = {};
  Value row_stride = nullptr, col_stride = nullptr;

  Matrix Flipped() const { return {data, element, shape.Flipped(), col_stride, row_stride}; }
  // Loops take a column as a row.
  Matrix Flat() const { return shape.IsColumn() ? Flipped() : *this; }
  bool IsDense() const {
    return Flat().shape.most_cols == 1 || KnownInteger(Flat().col_stride) == 1;
  }
};

// kLanes elements of a flat tile's row. If `mask` is not null, only those that it selects exist.
struct Span {
  Num row, col;
  Value mask;
};

class Frame : public Code {
 public:
  // Moves the kernel's body into a function of the LLVM dialect.
  explicit Frame(FuncOp kernel);

  Operation* function() const { return function_; }
  int64_t tile_bytes() const { return tile_bytes_; }

  // Floats that LLVM need not know are integers of their width.
  Type Storage(Element element);
  Value Allocate(int64_t bytes);
  Matrix Allocate(Element element, const Shape& shape);
  Value Offset(Value pointer, Element element, Value count);
  Value Address(const Matrix& matrix, Num row, Num col);

  Num Load(Value address, Type type);
  void Store(Value value, Value address);
  Num Load(const Matrix& matrix, const Span& at);
  void Store(Value lanes, const Matrix& matrix, const Span& at);
  // A bad address does nothing.
  void Prefetch(Value address);
  Num Gather(Value pointer, Element element, Value offsets, Value mask);
  template <typename T>
  Num LookUp(StringRef name, ArrayRef<T> table, Value indices) {
    const Element element = std::is_integral_v<T> ? Element::kI32 : Element::kF32;
    return Gather(
        Global(name, {reinterpret_cast<const char*>(table.data()), table.size() * sizeof(T)}),
        element, indices, {});
  }

  Num Splat(Value scalar, int64_t lanes = kLanes);
  Num Shuffle(Value lanes, ArrayRef<int64_t> picks);
  Num LaneNumbers();
  Value IsRarelyAny(Value lanes);

  // Of BlockFrame, by their offsets.
  Num Field(size_t offset, Type type) {
    return Load(Offset(frame_, Element::kU8, Index(offset)), type);
  }
  void Call(size_t service, ValueRange arguments);
  Value Describe(ArrayRef<Matrix> tiles);
  // Both lie on the stack.
  Value Variable(Type type, int64_t count = 1);
  Value Stack(ValueRange words);
  Value Text(StringRef text);
  void FailIf(Value condition, StringRef message);
  void CallLibm(Operation* op);

  // Makes a function of a context and of `words` integers or pointers. `body` may use any value
  // that is known here. Gives the function and its context.
  std::array<Value, 2> Outline(mlir::TypeRange words, llvm::function_ref<void(ValueRange)> body);
  Type pointer() const { return pointer_; }

 private:
  Operation* AddFunction(StringRef name, mlir::TypeRange arguments, Type result = {});
  Value Global(StringRef name, StringRef bytes);

  ModuleOp top_;
  Type pointer_;
  Operation *function_, *fail_;
  Value frame_, tiles_;
  int64_t tile_bytes_ = 0;
  int symbols_ = 0;
};

}  // namespace tileweave::cpu
