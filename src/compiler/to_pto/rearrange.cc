#include "compiler/to_pto/rearrange.h"

#include <bit>

#include "compiler/to_pto/bodies.h"

namespace tileweave::to_pto {
namespace {

// Where these rows and columns lie in the source's buffer.
Vec Offsets(VectorUnit& unit, const Vec& source, const Vec& rows, const Vec& cols,
            const Shape& shape) {
  if (source.shape.IsVector()) return unit.Broadcast(source.shape.IsColumn() ? rows : cols, shape);
  const Vec starts =
      unit.Binary("mul", rows, unit.Integer(TypeOf(source.buffer)->cols), rows.shape);
  return unit.Binary("add", starts, cols, shape);
}

Vec PickAt(VectorUnit& unit, const Vec& source, const Vec& offsets) {
  const Value result = unit.Allocate(Space::kVec, source.element(), offsets.shape.Flat());
  unit.Emit("tgather", {source.buffer, result}, {}, {{"indices", offsets.buffer}});
  return {result, offsets.shape};
}

Vec Pick(VectorUnit& unit, const Vec& source, const Vec& rows, const Vec& cols,
         const Shape& shape) {
  return unit.InWords(source, [&](ArrayRef<Vec> words) {
    return PickAt(unit, words[0], Offsets(unit, words[0], rows, cols, shape));
  });
}

Vec With(VectorUnit& unit, StringRef name, const Vec& x, const Vec& scalar) {
  return unit.Binary(name, x, scalar, x.shape);
}

}  // namespace

Vec Take(VectorUnit& unit, const Vec& source, const Vec& indices, const Shape& shape) {
  // An index beyond its row must not name an element of the next.
  const Mask is_inside = And(unit.Compare("ge", indices, unit.Integer(0)),
                             unit.Compare("lt", indices, unit.Integer(source.shape.cols)));
  const Vec offsets = Offsets(unit, source, unit.Numbers(shape, 0), indices, shape);
  return PickAt(unit, source, is_inside(offsets, unit.Integer(-1), shape));
}

Vec Slice(VectorUnit& unit, const Vec& source, ValueRange starts, ValueRange steps,
          const Shape& shape) {
  const auto along = [&](int axis) {
    const Vec spaced = With(unit, "mul", unit.Numbers(shape, axis), unit.Integer(steps[axis]));
    return With(unit, "add", spaced, unit.Integer(starts[axis]));
  };
  const Vec rows = along(0);
  return Pick(unit, source, rows, along(1), shape);
}

Vec Reshape(VectorUnit& unit, const Vec& source, const Shape& shape) {
  const Vec starts = With(unit, "mul", unit.Numbers(shape, 0), unit.Integer(shape.cols));
  const Vec flat = unit.Binary("add", starts, unit.Numbers(shape, 1), shape);
  if (source.shape.IsVector()) return Pick(unit, source, flat, flat, shape);
  // Exact for the 2^22 elements that a tile can have here.
  const Type real = unit.builder().getF32Type();
  const Vec width = unit.Integer(source.shape.cols);
  const Vec middle =
      With(unit, "add", unit.Convert(flat, Element::kF32), {unit.Constant(real, 0.5)});
  const Vec rows = unit.Convert(With(unit, "div", middle, {unit(width.buffer).As("sitofp", real)}),
                                Element::kI32);
  return Pick(unit, source, rows, unit.Binary("sub", flat, With(unit, "mul", rows, width), shape),
              shape);
}

Vec Concat(VectorUnit& unit, const Vec& first, const Vec& second, int64_t axis,
           const Shape& shape) {
  const Vec along = unit.Numbers(shape, axis), across = unit.Numbers(shape, 1 - axis);
  const Vec count = unit.Integer(axis == 0 ? first.shape.rows : first.shape.cols);
  const Mask is_first = unit.Compare("lt", along, count);
  return unit.InWords({first, second}, [&](ArrayRef<Vec> parts) {
    const auto pick = [&](const Vec& part, const Vec& at) {
      return axis == 0 ? Pick(unit, part, at, across, shape) : Pick(unit, part, across, at, shape);
    };
    const Vec a = pick(parts[0], is_first(along, unit.Integer(0), along.shape));
    return is_first(
        a, pick(parts[1], With(unit, "max", With(unit, "sub", along, count), unit.Integer(0))),
        shape);
  });
}

// Each step doubles the run that an element has combined.
Vec Scan(VectorUnit& unit, const Vec& source, Block& body) {
  const Shape shape = source.shape;
  const Vec rows = unit.Numbers(shape, 0), cols = unit.Numbers(shape, 1);
  Vec sums = source;
  for (int64_t run = 1; run < shape.most_cols; run *= 2) {
    const Vec earlier =
        With(unit, "max", With(unit, "sub", cols, unit.Integer(run)), unit.Integer(0));
    const Vec both =
        RunBody(unit, body, {{Pick(unit, sums, rows, earlier, shape)}, {sums}}, shape).vec;
    sums = unit.Compare("ge", cols, unit.Integer(run))(both, sums, shape);
  }
  return sums;
}

// A bitonic network whose comparisons all ascend, so the elements that a row lacks can be left out.
Vec Sort(VectorUnit& unit, const Vec& keys) {
  const Shape shape = keys.shape;
  const Vec rows = unit.Numbers(shape, 0), cols = unit.Numbers(shape, 1);
  const Vec order = {unit.Allocate(Space::kVec, Element::kI32, shape.Flat()), shape};
  unit.Assign(unit.Broadcast(cols, shape), order.buffer);
  const auto exchange = [&](Value distance) {
    const Vec far = With(unit, "xor", cols, unit.Integer(distance));
    const Vec partner = unit.Compare("lt", far, unit.Integer(shape.cols))(far, cols, cols.shape);
    const Vec other = Pick(unit, order, rows, partner, shape),
              own_key = Pick(unit, keys, rows, order, shape),
              other_key = Pick(unit, keys, rows, other, shape);
    const Mask is_ahead =
        Or(unit.Compare("lt", other_key, own_key),
           And(unit.Compare("eq", other_key, own_key), unit.Compare("lt", other, order)));
    const Vec lesser = is_ahead(other, order, shape),
              greater = unit.Binary("sub", unit.Binary("add", other, order, shape), lesser, shape);
    unit.Assign(unit.Compare("gt", partner, cols)(lesser, greater, shape), order.buffer);
  };
  unit.For(unit.Index(std::bit_width(static_cast<uint64_t>(shape.most_cols - 1))), [&](Num level) {
    unit.For(level + 1, [&](Num step) {
      exchange(
          step.Is("eq", 0).Choose((level.Like(2) << level) - 1, level.Like(1) << (level - step)));
    });
  });
  return order;
}

}  // namespace tileweave::to_pto
