// The tile dialect, and the questions that every back end asks of a kernel in it.
#pragma once

#include "base/element.h"
#include "compiler/support/support.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "tile/dialect.h.inc"

#define GET_TYPEDEF_CLASSES
#include "tile/types.h.inc"
#define GET_OP_CLASSES
#include "tile/ops.h.inc"

namespace tileweave::tile {

using namespace support;
using internal::Element;
using mlir::func::FuncOp;
namespace scf = mlir::scf;

// On a function: it takes its rank and their number, and all ranks launch it together.
constexpr StringRef kCollectiveAttr = "tile.collective";
// On a loop: no trip touches memory that another writes.
constexpr StringRef kIndependentAttr = "tile.independent";

// The tile dialect, and those that its kernels use.
void RegisterDialects(mlir::DialectRegistry& registry);

// The module's one function, once it is known to keep the rules that span several ops.
FuncOp KernelOf(ModuleOp top);

inline bool IsTile(Value value) { return isa<mlir::RankedTensorType>(value.getType()); }

// Of a tile, a window or a tensor; any other type is its own.
Type ElementType(Value value);
// A truth value counts as a byte.
Element ElementOf(Value value);

// A tile's valid extents, and the most that each can be.
struct Shape {
  Value rows, cols;
  int64_t most_rows = 1, most_cols = 1;

  bool IsColumn() const { return most_cols == 1 && most_rows > 1; }
  bool IsVector() const { return most_rows == 1 || most_cols == 1; }
  Shape Flipped() const { return {cols, rows, most_cols, most_rows}; }
  // Back ends keep a column as a row.
  Shape Flat() const { return IsColumn() ? Flipped() : *this; }
};
Shape ShapeOf(Value tile);

std::optional<int64_t> KnownInteger(Value value);

// The argument or the scratch memory that a window lies in.
Value MemoryOf(Value window);
// The window that an op writes, or null.
Value WrittenWindow(Operation* op);
// The memories that some op of the function writes. Other blocks and ranks write no others.
DenseSet<Value> WrittenMemories(Operation* function);

}  // namespace tileweave::tile
