// Writes ops of VPTO, and the arithmetic of their addresses.
#pragma once

#include "compiler/ir/register_types.h"
#include "compiler/vpto/record.h"
#include "compute/tile_numbers.h"

namespace tileweave::pto {

// The greatest power of two, up to 256, of which an integer or an address is sure to be a multiple.
// A pointer that comes from outside is taken to be at a block.
int64_t KnownMultiple(Value value);

class Writer : public OpBuilder {
 public:
  using Attrs = ArrayRef<std::pair<StringRef, StringRef>>;

  // In front of `op`, and with its location.
  explicit Writer(Operation* op) : OpBuilder(op), location(op->getLoc()) {}

  Operation* Op(StringRef name, ValueRange operands, mlir::TypeRange results = {}, Attrs attrs = {},
                ArrayRef<StringRef> clauses = {});
  // With one result, by default of the first operand's type.
  Value One(StringRef name, ValueRange operands, Type result = {}, Attrs attrs = {});

  // Scalars. Without a type, they are indices.
  Value Int(int64_t value, Type type = {});
  Value Number(double value, Type element);
  Value Cast(Value integer, Type type);
  Value Wide(Value index) { return Cast(index, getI64Type()); }
  // As the scalar operand of an op on such a vector.
  Value ScalarFor(Value scalar, Type vector);
  template <typename Arith>
  Value Do(Value a, Value b) {
    return createOrFold<Arith>(location, a, b);
  }
  Value Plus(Value a, Value b, int64_t factor = 1) {
    return Do<arith::AddIOp>(a, Do<arith::MulIOp>(b, Int(factor)));
  }
  Value Plus(Value a, int64_t b) { return Do<arith::AddIOp>(a, Int(b, a.getType())); }
  Value Moved(Value pointer, Value elements);
  Value PointerTo(Value address, Type element);

  RegisterType Integers(int64_t width, bool is_signed = false);
  Value As(Value value, Type type);
  Value Splat(double value, RegisterType type);
  Value Iota(int64_t width, int64_t first = 0);
  // A vector with a constant, by an op such as vadds, in all lanes.
  Value With(StringRef name, Value vector, int64_t constant);
  Value All(int64_t width);
  // The first lanes, of which there may be fewer than none or more than all.
  Value First(int64_t width, Value count);
  Value Between(int64_t width, int64_t begin, int64_t end);
  // Half of its lanes, at twice the width; and the low halves of the lanes of one or two.
  Value Widened(Value integers, int half);
  Value Narrowed(Value low, Value high);

  // These take any address, and are slower where that may not be at a block.
  Value Load(Value pointer, RegisterType type);
  void Store(Value vector, Value pointer, Value mask);

  // A loop of one trip is only its body.
  using Body = llvm::function_ref<SmallVector<Value>(Value index, ValueRange carried)>;
  SmallVector<Value> Loop(Value end, int64_t step, ValueRange first, Body body);

  Location location;
};

inline int64_t WidthOf(Value value) { return cast<RegisterType>(value.getType()).getWidth(); }

}  // namespace tileweave::pto
