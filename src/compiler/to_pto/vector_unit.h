// Arithmetic on tiles in vec, in the steps that the targets have.
#pragma once

#include <functional>

#include "compiler/to_pto/instructions.h"

namespace tileweave::to_pto {

// A tile in vec, or a scalar. A column is kept as a row; only reductions and broadcasts see it
// upright.
struct Vec {
  Value buffer;
  Shape shape = {};

  bool IsScalar() const { return !isa<TileType>(buffer.getType()); }
  Element element() const { return pto::ElementOf(buffer.getType()); }
  // Of a scalar, a row or a column.
  Vec Flipped() const { return {buffer, shape.Flipped()}; }
};

// Truth values are not kept: a mask chooses between two tiles of a shape that it fits.
using Mask = std::function<Vec(const Vec& yes, const Vec& no, const Shape&)>;
Mask Not(const Mask& mask);
Mask And(const Mask& a, const Mask& b);
inline Mask Or(const Mask& a, const Mask& b) { return Not(And(Not(a), Not(b))); }

class VectorUnit : public Instructions {
 public:
  using Instructions::Instructions;

  Vec Integer(int64_t value) {
    return {Constant(builder().getI32Type(), static_cast<double>(value))};
  }
  Vec Integer(Value index) { return {(*this)(index).As("index_cast", builder().getI32Type())}; }
  Shape Single() { return {Index(1), Index(1)}; }

  // All of these repeat scalars, rows and columns to fill `shape`.
  Vec Broadcast(const Vec& x, const Shape& shape);
  Vec Unary(StringRef instruction, const Vec& x, const Shape& shape, Choices choices = {});
  Vec Binary(StringRef name, Vec a, Vec b, const Shape& shape);
  Mask Compare(StringRef mode, const Vec& a, const Vec& b);
  // From 0 and 1.
  Mask IsSet(const Vec& x) { return Compare("eq", x, Integer(1)); }
  void Assign(const Vec& x, Value buffer);

  // FP4 becomes a tile of `shape`.
  Vec Convert(const Vec& x, Element to, const Shape& shape);
  Vec Convert(const Vec& x, Element to) { return Convert(x, to, x.shape); }
  Vec Bitcast(const Vec& x, Element to);
  // Runs `move` on elements of 32 bits that stand for those of `x`, and turns its result back.
  Vec InWords(ArrayRef<Vec> inputs, llvm::function_ref<Vec(ArrayRef<Vec>)> move);

  Vec Transpose(const Vec& x);
  Vec Reduce(StringRef name, const Vec& x, int64_t axis, Value identity);
  // The number of each row, as a column, or of each column, as a row.
  Vec Numbers(const Shape& shape, int64_t axis);
  Num Item(const Vec& x, Value offset);

  // Buffers in which a column stands upright.
  Value AsMatrix(const Vec& x);
  Vec FromMatrix(Value buffer, const Shape& shape);

 private:
  Vec Run(StringRef instruction, ValueRange inputs, Element element, const Shape& shape,
          Choices choices = {});
  Value AsColumn(Value row, Value length, int64_t rows = 1);
  Vec WithPitchOf(const Vec& x, const Shape& shape);
  Vec Select(StringRef mode, const Vec& a, const Vec& b, const Vec& yes, const Vec& no,
             const Shape& shape);
};

}  // namespace tileweave::to_pto
