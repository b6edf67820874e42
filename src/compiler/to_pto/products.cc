// The cube core's work, and the tiles that pass between it and vec.
#include "compiler/to_pto/lowering.h"

namespace tileweave::to_pto {
namespace {

// The scale 1.
constexpr int64_t kUnitScale = 127;

TileType WithRunTimeShape(TileType type) {
  return Changed(
      type, [](pto::TileFormat& format) { format.valid_rows = format.valid_cols = pto::kDynamic; });
}

}  // namespace

Value Lowering::NewSums(Value tile) {
  const Shape shape = tile::ShapeOf(tile);
  const TileType type = unit_.TypeFor(Space::kAcc, tile::ElementOf(tile), shape);
  return unit_.Allocate(half_ ? WithRunTimeShape(type) : type, shape);
}

// What an NPU makes of a product without terms is not documented.
Value Lowering::ZeroSums(Value tile) {
  const Shape shape = tile::ShapeOf(tile);
  const auto zeros = [&](Space side, const Shape& own) {
    const Value staged = unit_.Allocate(Space::kMat, Element::kF32, own);
    unit_.Emit("texpands", {unit_.Constant(unit_.builder().getF32Type(), 0), staged});
    return unit_.Moved(staged, unit_.TypeFor(side, Element::kF32, own), own);
  };
  const Value left = zeros(Space::kLeft, {shape.rows, unit_.Index(16), shape.most_rows, 16}),
              right = zeros(Space::kRight, {unit_.Index(16), shape.cols, 16, shape.most_cols}),
              sums = NewSums(tile);
  unit_.Emit("tmatmul", {left, right, sums});
  return sums;
}

// pto-isa finds the second half of a tile by its valid rows, so all pass as valid.
Vec Lowering::SumsInVec(Value tile) {
  const Value sums = sums_[tile];
  const Shape whole = tile::ShapeOf(tile), shape = ShapeInVec(tile);
  const bool halves = half_ && whole.most_rows > 1;
  const int64_t rows = TypeOf(sums)->rows / (halves ? 2 : 1);
  const TileType type = Changed(unit_.TypeFor(Space::kVec, tile::ElementOf(tile), shape),
                                [&](auto& format) { format.rows = rows; });
  if (!halves) return unit_.FromMatrix(unit_.Moved(sums, type, shape), shape);
  unit_.WithShape(sums, unit_.Index(2 * rows), whole.cols);
  const Value matrix = unit_.Moved(sums, type, {unit_.Index(rows), shape.cols});
  unit_.WithShape(sums, whole.rows, whole.cols);
  return unit_.FromMatrix(unit_.WithShape(matrix, shape.rows, shape.cols), shape);
}

Value Lowering::FactorInMat(Value tile) {
  const Shape shape = tile::ShapeOf(tile);
  TileType type = unit_.TypeFor(Space::kMat, tile::ElementOf(tile), shape);
  if (!Placement::LoadsToMat(tile)) {
    const Vec vec = vecs_[tile];
    const Value matrix = unit_.AsMatrix(vec);
    if (!half_ || shape.most_rows == 1) return unit_.Moved(matrix, type, shape);
    unit_.WithShape(matrix, unit_.Index(vec.shape.most_rows), shape.cols);
    const Value joined = unit_.Moved(matrix, type, shape);
    unit_.WithShape(matrix, vec.shape.rows, shape.cols);
    return joined;
  }
  auto load = tile.getDefiningOp<tile::LoadOp>();
  const Window window = WindowOf(load.getWindow(), shape);
  if (window.HasGapsInRows())
    type = Changed(type, [](pto::TileFormat& format) { std::swap(format.outer, format.inner); });
  // With two, the next trip's load overlaps this trip's product.
  const Value buffer = NextSlot(load, load.getSlots().value_or(2), type, shape);
  unit_.Emit("tload", {transfers_.View(window), buffer});
  return buffer;
}

// The window has the scales of K along its rows, in pairs that start at even bytes.
void Lowering::LoadScales(const Window& rows, Value staged, bool is_left) {
  const Type type = pto::TensorViewType::get(staged.getContext(), {pto::kDynamic, pto::kDynamic, 2},
                                             unit_.TypeFor(Element::kE8M0));
  const Value view = unit_.builder().create<pto::MakeViewOp>(
      unit_.location(), type, transfers_.Address(rows, Element::kE8M0),
      ValueRange{rows.shape.rows, (unit_(rows.shape.cols) + 1) / 2, unit_.Index(2)},
      ValueRange{rows.row_stride, unit_.Index(2), unit_.Index(1)},
      cast<pto::ChoiceAttr>(unit_.Choice("layout", is_left ? "mx_a_nd" : "mx_b_dn")));
  unit_.Emit("tload", {view, staged});
}

// Scales that the cube core cannot read where they lie go by way of the vector core and a
// workspace.
Value Lowering::Scales(Value tile, Value factor, bool is_left) {
  const auto oriented = [&](const auto& x) { return is_left ? x : x.Flipped(); };
  const Shape given = oriented(tile::ShapeOf(tile));
  const TileType of_factor = TypeOf(factor);
  const int64_t groups =
      (is_left ? of_factor->cols : of_factor->rows) / (IsPair(pto::ElementOf(of_factor)) ? 16 : 32);
  const Num even = (unit_(given.cols) + 1) / 2 * 2;
  const Shape shape =
      oriented(Shape{given.rows, even, is_left ? of_factor->rows : of_factor->cols, groups});
  const auto type = [&](Space space) {
    const pto::Order order = is_left ? pto::Order::kRowMajor : pto::Order::kColMajor;
    return TileType::get(
        tile.getContext(),
        {space, shape.most_rows, shape.most_cols, pto::kDynamic, pto::kDynamic, order, order, 32},
        unit_.TypeFor(Element::kE8M0));
  };
  const Value staged = unit_.Allocate(type(Space::kMat), shape);
  auto load = tile.getDefiningOp<tile::LoadOp>();
  const Window source = load ? oriented(WindowOf(load.getWindow(), tile::ShapeOf(tile))) : Window{};
  const auto go_round = [&] {
    const Vec scales = load      ? transfers_.Load(source)
                       : is_left ? vecs_[tile]
                                 : unit_.Transpose(vecs_[tile]);
    const Value memory = unit_.Workspace("scales", llvm::alignTo(given.most_rows * groups, 512));
    Window room = {unit_.Op("pto.castptr", memory, unit_.PointerTo(Element::kU8)),
                   unit_.Index(0),
                   {given.rows, even, given.most_rows, groups},
                   unit_.Index(groups),
                   unit_.Index(1)};
    transfers_.Store(
        unit_.Convert(unit_.Broadcast(unit_.Integer(kUnitScale), room.shape), Element::kU8), room);
    room.shape = given;
    transfers_.Store(scales, room);
    LoadScales(room, staged, is_left);
  };
  if (load && tile::KnownInteger(source.col_stride) == 1) {
    const Num odd = (source.offset | source.row_stride | given.cols) & 1;
    unit_.If(odd.Is("eq", 0), [&] { LoadScales(source, staged, is_left); }, go_round);
  } else {
    go_round();
  }
  const Value result = unit_.Allocate(type(Space::kScaling), shape);
  unit_.Emit("tget_scale_addr", {factor, result});
  unit_.Emit("tmov", {staged, result});
  return result;
}

void Lowering::Multiply(tile::MatmulOp product, Value sums, bool adds) {
  const bool is_scaled = !product.getScales().empty();
  if (is_scaled && !unit_.is_a5())
    RefuseAt(product.getLoc(), "A2/A3 has no MX products. Use arch='a5'");
  SmallVector<Value> operands(adds ? 1 : 0, sums);
  for (const bool is_left : {true, false}) {
    const Value factor = is_left ? product.getLhs() : product.getRhs();
    const Shape shape = tile::ShapeOf(factor);
    operands.push_back(unit_.Moved(
        mats_[factor],
        unit_.TypeFor(is_left ? Space::kLeft : Space::kRight, tile::ElementOf(factor), shape),
        shape));
    if (is_scaled)
      operands.push_back(Scales(product.getScales()[is_left ? 0 : 1], operands.back(), is_left));
  }
  operands.push_back(sums);
  unit_.Emit(fmt::format("tmatmul{}{}", is_scaled ? ".mx" : "", adds ? ".acc" : ""), operands);
}

}  // namespace tileweave::to_pto
