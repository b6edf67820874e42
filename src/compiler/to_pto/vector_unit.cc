#include "compiler/to_pto/vector_unit.h"

namespace tileweave::to_pto {
namespace {

using enum Element;

bool SpreadsDown(const Vec& x, const Shape& shape) {
  return x.shape.most_rows == 1 && shape.most_rows > 1;
}
bool SpreadsAcross(const Vec& x, const Shape& shape) {
  return x.shape.most_cols == 1 && shape.most_cols > 1;
}

// The next type on the way, by conversions that both targets have.
Element NextType(Element from, Element to, bool is_a5) {
  const std::pair step(from, to);
  if (from == kE2M1Pair) return kBf16;
  if (is_a5 &&
      llvm::is_contained({std::pair(kI8, kI32), {kI32, kU8}, {kI32, kI16}, {kI16, kI32}}, step))
    return to;
  if (from == kI64 || (to == kI64 && from != kI32)) return kI32;
  if (from == kI8 || from == kU8) return kF16;
  if (to == kI8 || to == kU8) return from == kF16 ? to : from == kF32 ? kF16 : kF32;
  return from == kF32 || to == kF32 || to == kI64 ? to : kF32;
}

}  // namespace

Mask Not(const Mask& mask) {
  return [=](const Vec& yes, const Vec& no, const Shape& shape) { return mask(no, yes, shape); };
}

Mask And(const Mask& a, const Mask& b) {
  return [=](const Vec& yes, const Vec& no, const Shape& shape) {
    return a(b(yes, no, shape), no, shape);
  };
}

Vec VectorUnit::Run(StringRef instruction, ValueRange inputs, Element element, const Shape& shape,
                    Choices choices) {
  SmallVector<Value> operands(inputs);
  operands.push_back(Allocate(Space::kVec, element, shape.Flat()));
  Emit(instruction, operands, choices);
  return {operands.back(), shape};
}

Value VectorUnit::AsColumn(Value row, Value length, int64_t rows) {
  const std::optional<int64_t> known = tile::KnownInteger(length);
  const TileType upright = Changed(TypeOf(row), [&](pto::TileFormat& format) {
    // pto-isa's CPU mode wants as many rows as the reduced tile has, if that many are a whole
    // block.
    format.rows = rows % 8 == 0 && rows <= format.cols ? rows : format.cols;
    format.cols = 1;
    format.valid_rows = known.value_or(pto::kDynamic);
    format.valid_cols = known ? 1 : pto::kDynamic;
    format.outer = pto::Order::kColMajor;
  });
  return WithShape(Op("pto.treshape", row, upright), length, Index(1));
}

Vec VectorUnit::Broadcast(const Vec& x, const Shape& shape) {
  if (shape.IsColumn()) return Broadcast(x.Flipped(), shape.Flipped()).Flipped();
  if (x.IsScalar()) return Run("texpands", x.buffer, x.element(), shape);
  if (SpreadsDown(x, shape)) {
    const Vec row =
        SpreadsAcross(x, shape) ? Broadcast(x, {Index(1), shape.cols, 1, shape.most_cols}) : x;
    return Run("tcolexpand", row.buffer, x.element(), shape);
  }
  if (SpreadsAcross(x, shape))
    return Run("trowexpand", AsColumn(x.buffer, shape.rows), x.element(), shape);
  // One row or column may have to become none.
  const auto shrinks = [](Value own, Value wanted, int64_t most) {
    return most == 1 && tile::KnownInteger(own) && !tile::KnownInteger(wanted);
  };
  if (!shrinks(x.shape.rows, shape.rows, shape.most_rows) &&
      !shrinks(x.shape.cols, shape.cols, shape.most_cols))
    return x;
  return Run("tmov", x.buffer, x.element(), shape);
}

Vec VectorUnit::WithPitchOf(const Vec& x, const Shape& shape) {
  const Vec spread = Broadcast(x, shape);
  if (TypeOf(spread.buffer)->cols == Padded(shape.most_cols)) return spread;
  return Run("tmuls", {spread.buffer, Constant(TypeFor(x.element()), 1)}, x.element(), shape);
}

void VectorUnit::Assign(const Vec& x, Value buffer) {
  const TileType from = TypeOf(x.buffer), to = TypeOf(buffer);
  // On A2/A3, pto-isa moves only between tiles of the same extents.
  if ((from->rows != to->rows || from->cols != to->cols) && Bytes(x.element()) == 4) {
    Emit("tmuls", {x.buffer, Constant(TypeFor(x.element()), 1), buffer});
  } else {
    Emit("tmov", {x.buffer, buffer});
  }
}

Vec VectorUnit::Unary(StringRef instruction, const Vec& x, const Shape& shape, Choices choices) {
  const Value source = Broadcast(x, shape).buffer, result = Allocate(TypeOf(source), shape.Flat());
  Emit(instruction, {source, result}, choices);
  return {result, shape};
}

Vec VectorUnit::Binary(StringRef name, Vec a, Vec b, const Shape& shape) {
  if (shape.IsColumn()) return Binary(name, a.Flipped(), b.Flipped(), shape.Flipped()).Flipped();
  const bool commutes = llvm::is_contained(Words("add mul max min"), name);
  const bool is_arithmetic = commutes || name == "sub" || name == "div";
  if (commutes &&
      (a.IsScalar() || (!b.IsScalar() && (SpreadsDown(a, shape) || SpreadsAcross(a, shape)))))
    std::swap(a, b);
  const auto run = [&](const std::string& instruction, const Vec& x, Value y) {
    return Run(instruction, {x.buffer, y}, a.element(), shape);
  };
  if (!is_arithmetic) {
    a = WithPitchOf(a, shape);
    return run("t" + name.str(), a, WithPitchOf(b, shape).buffer);
  }
  a = Broadcast(a, shape);
  if (b.IsScalar()) return run(fmt::format("t{}s", name), a, b.buffer);
  if (a.element() != kF32 || SpreadsDown(b, shape) == SpreadsAcross(b, shape))
    return run("t" + name.str(), a, Broadcast(b, shape).buffer);
  return SpreadsDown(b, shape) ? run("tcolexpand" + name.str(), a, b.buffer)
                               : run("trowexpand" + name.str(), a, AsColumn(b.buffer, shape.rows));
}

Vec VectorUnit::Select(StringRef mode, const Vec& a, const Vec& b, const Vec& yes, const Vec& no,
                       const Shape& shape) {
  if (shape.IsColumn())
    return Select(mode, a.Flipped(), b.Flipped(), yes.Flipped(), no.Flipped(), shape.Flipped())
        .Flipped();
  // A2/A3 compares integers only for equality.
  if (IsInteger(a.element()) && mode != "eq") {
    const Vec other =
        mode == "ne" ? b : Binary(mode == "ge" || mode == "lt" ? "max" : "min", a, b, shape);
    return mode.ends_with("e") && mode != "ne" ? Select("eq", a, other, yes, no, shape)
                                               : Select("eq", a, other, no, yes, shape);
  }
  const std::optional<int64_t> cols = tile::KnownInteger(shape.cols);
  const Shape bytes = {shape.rows, cols ? Index((*cols + 7) / 8) : ((*this)(shape.cols) + 7) / 8,
                       shape.most_rows, (shape.most_cols + 7) / 8};
  const Value left = WithPitchOf(a, shape).buffer, right = WithPitchOf(b, shape).buffer,
              bits = Allocate(Space::kVec, kU8, bytes);
  Emit("tcmp", {left, right, bits}, {{"cmpMode", mode}});
  return Run("tsel", {bits, WithPitchOf(yes, shape).buffer, WithPitchOf(no, shape).buffer},
             yes.element(), shape);
}

Mask VectorUnit::Compare(StringRef mode, const Vec& a, const Vec& b) {
  return [=, this](const Vec& yes, const Vec& no, const Shape& shape) {
    return Select(mode, a, b, yes, no, shape);
  };
}

Vec VectorUnit::Convert(const Vec& x, Element to, const Shape& shape) {
  const Element from = x.element();
  if (from == to) return x;
  const Element step = NextType(from, to, is_a5());
  // Rounding to f16 first could carry a fraction up to the next integer.
  const Value source = from == kF32 && step == kF16 && IsInteger(to)
                           ? Convert(Convert(x, kI32), kF32).buffer
                           : x.buffer;
  const Value result =
      from == kE2M1Pair
          ? Allocate(Changed(TypeFor(Space::kVec, step, shape),
                             [&](auto& format) { format.rows = TypeOf(source)->rows; }),
                     shape)
          : Allocate(TileType::get(source.getContext(), TypeOf(source).getFormat(), TypeFor(step)),
                     shape.Flat());
  Emit("tcvt", {source, result},
       {{"rmode", step == kHiF8                         ? "ROUND"
                  : IsInteger(step) && !IsInteger(from) ? "TRUNC"
                                                        : "RINT"},
        {"satmode", IsInteger(step) ? "ON" : ""}});
  return Convert({result, shape}, to);
}

Vec VectorUnit::Bitcast(const Vec& x, Element to) {
  if (x.element() == to) return x;
  if (Operation* maker = x.buffer.getDefiningOp();
      maker->getName().getStringRef() == "pto.bitcast" &&
      pto::ElementOf(maker->getOperand(0).getType()) == to)
    return {maker->getOperand(0), x.shape};
  // Of a copy, since a variable's buffer changes from trip to trip.
  const Shape flat = x.shape.Flat();
  const TileType type = TypeOf(x.buffer);
  const Value bits = Op("pto.bitcast", Moved(x.buffer, type, flat),
                        TileType::get(type.getContext(), type.getFormat(), TypeFor(to)));
  return {WithShape(bits, flat.rows, flat.cols), x.shape};
}

Vec VectorUnit::InWords(ArrayRef<Vec> inputs, llvm::function_ref<Vec(ArrayRef<Vec>)> move) {
  const Element element = inputs[0].element(), bits = Bytes(element) == 1 ? kU8 : kI16;
  if (Bytes(element) == 8)
    throw Refusal{location(),
                  "an NPU and the simulator move i64 only in rows without gaps; use astype(i32)"};
  if (Bytes(element) == 4) return move(inputs);
  const auto words =
      llvm::map_to_vector(inputs, [&](const Vec& x) { return Convert(Bitcast(x, bits), kF32); });
  return Bitcast(Convert(move(words), bits), element);
}

Vec VectorUnit::Transpose(const Vec& x) {
  if (x.shape.IsVector()) return x.Flipped();
  if (x.element() == kE8M0 || x.element() == kE2M1Pair)
    return Bitcast(Transpose(Bitcast(x, kU8)), x.element());
  return Run("ttrans", x.buffer, x.element(), x.shape.Flipped());
}

Vec VectorUnit::Reduce(StringRef name, const Vec& x, int64_t axis, Value identity) {
  const Shape kept = axis == 1 ? x.shape.Flipped() : x.shape,
              row = {Index(1), kept.cols, 1, kept.most_cols};
  const Value result = Allocate(Space::kVec, x.element(), row);
  const auto reduce = [&] {
    Emit(fmt::format("t{}{}", axis == 1 ? "row" : "col", name),
         {x.buffer, axis == 1 ? AsColumn(result, row.cols, TypeOf(x.buffer)->rows) : result});
  };
  // Over no elements, the instructions write nothing.
  if (!identity || tile::KnownInteger(kept.rows) > 0) {
    reduce();
  } else {
    If((*this)(kept.rows).Above(0), reduce, [&] { Emit("texpands", {identity, result}); });
  }
  return {result, axis == 1 ? row.Flipped() : row};
}

Vec VectorUnit::Numbers(const Shape& shape, int64_t axis) {
  if (axis == 0) return Numbers(shape.Flipped(), 1).Flipped();
  return Run("tci", Integer(0).buffer, kI32, {Index(1), shape.cols, 1, shape.most_cols});
}

Num VectorUnit::Item(const Vec& x, Value offset) {
  const Num value = Op("pto.tgetval", {x.buffer, offset}, TypeFor(x.element()));
  return value.IsReal() ? value : value.As("index_cast", builder().getIndexType());
}

Value VectorUnit::AsMatrix(const Vec& x) {
  if (!x.shape.IsColumn()) return x.buffer;
  const Shape wide = {x.shape.rows, x.shape.cols, x.shape.most_rows, 2};
  const auto expand = [&](ArrayRef<Vec> column) {
    return Run("trowexpand", AsColumn(column[0].buffer, wide.rows), column[0].element(), wide);
  };
  return (pto::ElementIn(x.element(), "i8 i16 i32 f16 bf16 f32") ? expand(x) : InWords(x, expand))
      .buffer;
}

Vec VectorUnit::FromMatrix(Value buffer, const Shape& shape) {
  if (!shape.IsColumn()) return {buffer, shape};
  const Vec wide = {buffer, {shape.rows, shape.cols, shape.most_rows, 2}};
  return InWords(wide, [&](ArrayRef<Vec> x) { return Reduce("max", x[0], 1, Value()); });
}

}  // namespace tileweave::to_pto
