// Windows of memories, and the instructions that only move elements.
#include "compiler/from_pto/lifting.h"

namespace tileweave::pto::from_pto {
namespace {

int64_t WidthOf(Type element) { return Bytes(ElementOf(element)); }

// One axis of a tile in boxes, in elements.
struct BoxedAxis {
  Num first, count;
  int64_t box, box_step, step;

  // Calls `body` with the place of each run in the plain copy, its offset, and its length.
  void ForRuns(llvm::function_ref<void(Num, Num, Num)> body) const {
    if (box_step == box * step) return body(first.Like(0), first * step, count);
    const Num end = first + count;
    first.code().For(first / box, (end + (box - 1)) / box, first.Like(1), {},
                     [&](Num index, ValueRange) {
                       const Num start = (index * box).Max(first);
                       body(start - first, index * box_step + start % box * step,
                            (index * box + box).Min(end) - start);
                       return tile::Code::Values();
                     });
  }
};

}  // namespace

Matrix Matrix::From(Num::Term row, Num::Term col) const {
  return {memory,     element,    offset + row_stride * row + col_stride * col,
          row_stride, col_stride, shape};
}

Matrix Lifting::One(Value memory, Type element, Num offset) {
  return {memory,         element,        offset,
          code_.Index(1), code_.Index(1), {code_.Index(1), code_.Index(1)}};
}

Value Lifting::Window(const Matrix& matrix) {
  const Num rows = code_(matrix.shape.rows), cols = code_(matrix.shape.cols);
  if (const Num size = sizes_.lookup(matrix.memory); size) {
    const Num down = (rows - 1) * matrix.row_stride, across = (cols - 1) * matrix.col_stride;
    const Num first = matrix.offset + down.Min(0) + across.Min(0),
              last = matrix.offset + down.Max(0) + across.Max(0);
    // So that none of these products wraps round.
    const auto is_small = [](Num count, Num stride) {
      return count.Is("ult", 1 << 24) & (count.Is("eq", 1) | (stride + 0x1p38).Is("ult", 0x1p39));
    };
    const Num count = size / WidthOf(matrix.element);
    Check(rows.Min(cols).Is("eq", 0) |
              (is_small(rows, matrix.row_stride) & is_small(cols, matrix.col_stride) &
               first.Is("ult", count) & last.Is("ult", count)),
          positions_.contains(matrix.memory)
              ? fmt::format("out-of-bounds: it leaves argument {}", positions_[matrix.memory])
              : "out-of-bounds: it leaves its memory");
  }
  return code_.builder().create<tile::WindowOp>(
      code_.location(), tile::WindowType::get(op_->getContext(), Stored(matrix.element)),
      matrix.memory, matrix.offset, rows, cols, matrix.row_stride, matrix.col_stride);
}

void Lifting::Use(Value tile, Num::Term row, Num::Term col, const tile::Shape& shape, Role role,
                  llvm::function_ref<void(const Matrix&)> body) {
  const Handle handle = HandleOf(tile);
  const auto type = cast<TileType>(tile.getType());
  const Type element = type.getElementType();
  const TileLayout layout = LayoutOf(handle.storage, arch_);
  const int64_t width = WidthOf(element);
  const Num zero = code_.Index(0), origin = handle.numbers[0] / width, rows = code_(shape.rows),
            cols = code_(shape.cols);
  const auto fits = [&](Num first, Num count, int64_t most) {
    return first.Is("ule", most) & (first + count).Is("ule", most);
  };
  Check(rows.Min(cols).Is("eq", 0) |
            (fits(zero.Like(row), rows, type->rows) & fits(zero.Like(col), cols, type->cols)),
        "out-of-bounds: it needs more than a tile has");
  const auto step = [&](int64_t bytes) { return code_.Index(bytes / width); };
  if (!handle.storage->IsBoxed())
    return body(Matrix{handle.memory, element, origin, step(layout.box_row_step),
                       step(layout.box_col_step), shape}
                    .From(row, col));
  const Matrix plain = {Scratch(type->rows * type->cols * width),
                        element,
                        zero,
                        code_.Index(type->cols),
                        code_.Index(1),
                        shape};
  if (role == Role::kWrite) body(plain);
  BoxedAxis{zero.Like(row), rows, layout.box_rows, layout.box_row_step / width,
            layout.row_step / width}
      .ForRuns([&](Num i, Num down, Num height) {
        BoxedAxis{zero.Like(col), cols, layout.box_cols, layout.box_col_step / width,
                  layout.col_step / width}
            .ForRuns([&](Num j, Num across, Num length) {
              const Matrix boxes = {handle.memory,          element,
                                    origin + down + across, step(layout.row_step),
                                    step(layout.col_step),  {height, length}};
              std::array windows = {Window(boxes), Window(plain.From(i, j).Sized(boxes.shape))};
              if (role == Role::kWrite) std::swap(windows[0], windows[1]);
              code_.Make("tile.put", windows);
            });
      });
  if (role == Role::kRead) body(plain);
}

Value Lifting::Load(const Matrix& matrix) {
  return Produce<tile::LoadOp>(matrix.shape, Stored(matrix.element), Window(matrix),
                               mlir::IntegerAttr(), mlir::StringAttr());
}

void Lifting::Store(Value value, const Matrix& matrix) {
  code_.Make("tile.store", {value, Window(matrix.Sized(tile::ShapeOf(value)))});
}

Value Lifting::Read(Value tile, const tile::Shape& shape) {
  Value value;
  Use(tile, 0, 0, shape, Role::kRead, [&](const Matrix& matrix) { value = Load(matrix); });
  return value;
}

void Lifting::Write(Value tile, Value value) {
  const Value stored = Narrow(value, ElementType(tile.getType()));
  Use(tile, 0, 0, tile::ShapeOf(value), Role::kWrite,
      [&](const Matrix& matrix) { Store(stored, matrix); });
}

Num Lifting::Get(const Matrix& one) {
  if (!one.element.isInteger()) return code_.Op("tile.get", Window(one), Wide(one.element));
  return code_.Op("tile.get", Window(one), code_.builder().getIndexType())
      .As("index_cast", Stored(one.element));
}

void Lifting::Set(const Matrix& one, Num value) {
  if (WidthOf(one.element) < 4)
    return Store(
        Narrow(Map(one.shape, value.getType(), {}, [&](auto) { return value; }), one.element), one);
  code_.Make("tile.set",
             {value.getType().isInteger(64) ? value.As("index_cast", code_.builder().getIndexType())
                                            : value,
              Window(one)});
}

void Lifting::AccessScalar(Operation* op) {
  const Value holder = op->getOperand(0);
  const Type element = ElementType(holder.getType());
  const bool stores = op->getNumResults() == 0;
  NeedToLift(ElementIn(ElementOf(element), "i8 i16 i32 i64 f16 bf16 f32"), op,
             "its element has no scalar");
  const Handle handle = HandleOf(holder);
  Num offset = code_.Index(0);
  const auto array = dyn_cast<LocalArrayType>(holder.getType());
  for (const auto [axis, extent] : llvm::enumerate(array ? array.getShape() : ArrayRef<int64_t>()))
    offset = offset * extent + Index(op->getOperand(1 + axis));
  if (!array) offset = handle.numbers[0] / WidthOf(element) + Index(Instruction(op)["offset"]);
  const Matrix one = One(handle.memory, element, offset);
  if (stores)
    return Set(one, ScalarAs(array ? op->getOperands().back() : Instruction(op)["value"], element)
                        .As("trunci", element.isInteger() ? Stored(element) : Wide(element)));
  NeedToLift(Stored(op->getResult(0).getType()) == Stored(element), op,
             "its scalar has another type than its tile");
  handles_[op->getResult(0)] = {{Get(one)}};
}

void Lifting::Copy(const Instruction& op, const Matrix& from, const Matrix& to) {
  const bool rectifies = op.IsSet("reluPreMode"), adds = op.IsSet("atomicType");
  const bool converts = WidthOf(from.element) != WidthOf(to.element) ||
                        (from.memory == spaces_[Space::kAcc] && from.element != to.element);
  if (!rectifies && !adds && !converts) {
    Matrix same = from;
    same.element = positions_.contains(from.memory) ? from.element : to.element;
    Matrix target = to.Sized(from.shape);
    target.element = same.element;
    code_.Make("tile.put", {Window(same), Window(target)});
    return;
  }
  NeedToLift(from.element.isInteger() == to.element.isInteger(), op.op(),
             "it converts between integers and floats on the way");
  Value value = Widen(Load(from), from.element);
  if (rectifies)
    value = Map(from.shape, Wide(from.element), value,
                [](ArrayRef<Num> x) { return x[0].Below(0).Choose(0, x[0]); });
  value = Narrow(value, to.element);
  adds ? void(code_.Make("tile.atomic", {value, Window(to.Sized(from.shape))})) : Store(value, to);
}

void Lifting::CopyPart(const Instruction& op, Value src, std::array<Num, 2> from,
                       std::array<Num, 2> to, const tile::Shape& shape) {
  Use(src, from[0], from[1], shape, Role::kRead, [&](const Matrix& source) {
    Use(op["dst"], to[0], to[1], shape, Role::kWrite,
        [&](const Matrix& target) { Copy(op, source, target); });
  });
}

void Lifting::Pad(Value tile, const tile::Shape& kept, Num rows, Num cols) {
  const auto type = cast<TileType>(tile.getType());
  const Type element = type.getElementType();
  const Num fill = code_.Constant(
      Wide(element), type->pad == pto::Pad::kZero
                         ? 0
                         : internal::Extreme(ElementOf(element), type->pad == pto::Pad::kMax));
  const auto write = [&](Num row, Num col, Num end) {
    const tile::Shape shape = {(end - row).Max(0), (cols - col).Max(0), type->rows, type->cols};
    const Value value = Narrow(Map(shape, Wide(element), {}, [&](auto) { return fill; }), element);
    Use(tile, row, col, shape, Role::kWrite, [&](const Matrix& matrix) { Store(value, matrix); });
  };
  write(code_.Index(0), code_(kept.cols), rows.Min(kept.rows));
  write(code_(kept.rows), code_.Index(0), rows);
}

// As in pto-isa, a tile without boxes gives the length of a line, and the window their number.
void Lifting::Transfer(const Instruction& op) {
  const bool loads = op.Is(Family::kLoad);
  const Value handle = op[loads ? "dst" : "src"], window = op[loads ? "src" : "dst"];
  const auto type = cast<TileType>(handle.getType());
  const Type element = ElementType(window.getType());
  const Handle view = HandleOf(window);
  const size_t rank = view.numbers.size() / 2;
  const ArrayRef<Num> extents = ArrayRef(view.numbers).slice(1, rank),
                      strides = ArrayRef(view.numbers).take_back(rank);
  const StringRef layout = op.Text("layout").empty() ? view.layout : op.Text("layout");
  NeedToLift(
      layout.size() < 3 && layout != "nz" &&
          !(type->IsNz() && rank == 5 && layout.empty() && tile::KnownInteger(extents[3]) == 16) &&
          !(type->fractal == 32 && type->space == Space::kVec),
      op_, "its tensor is packed in boxes");
  const tile::Shape valid = Valid(handle);
  const Num zero = code_.Index(0), one = code_.Index(1), valid_rows = code_(valid.rows),
            valid_cols = code_(valid.cols);
  // All axes but the last are rows. The innermost of them that is not 1 is one window.
  SmallVector<size_t> axes = llvm::to_vector(llvm::make_filter_range(
      llvm::seq(rank - 1), [&](size_t d) { return tile::KnownInteger(extents[d]) != 1; }));
  Num all_rows = one;
  for (const size_t axis : axes) all_rows = all_rows * extents[axis];
  const Num inner = axes.empty() ? one : extents[axes.back()], all_cols = extents.back();
  Matrix global = {view.memory,
                   element,
                   view.numbers[0] / WidthOf(element),
                   axes.empty() ? zero : strides[axes.back()],
                   strides.back(),
                   valid};
  const Num is_equal = (all_rows * all_cols).Is("eq", valid_rows * valid_cols),
            is_flat = is_equal & all_cols.Is("ne", valid_cols);
  Num rows = all_rows.Min(valid_rows), cols = all_cols.Min(valid_cols);
  if (tile::KnownInteger(is_flat).value_or(0) != 0 && axes.size() < 2 &&
      tile::KnownInteger(all_rows.Min(all_cols)) == 1 &&
      tile::KnownInteger(valid_rows.Min(valid_cols)) == 1) {
    global = global.Flipped();
    std::tie(rows, cols, axes) = std::tuple(valid_rows, valid_cols, SmallVector<size_t>());
  } else {
    Check((is_flat ^ 1) | rows.Min(cols).Is("eq", 0),
          "its window has another shape than its tile, which runs only in the simulator and on an "
          "NPU");
    if (!type->IsBoxed()) {
      rows = type->IsRowMajor() || axes.size() > 1 ? all_rows : is_equal.Choose(rows, valid_rows);
      cols = type->IsRowMajor() ? valid_cols : all_cols;
      if (!type->IsRowMajor() && axes.size() > 1) rows = rows.Min(valid_rows);
    }
  }
  rows = rows * valid_rows.Min(valid_cols).Min(1);
  Use(handle, 0, 0, {rows, cols, type->rows, type->cols}, loads ? Role::kWrite : Role::kRead,
      [&](const Matrix& local) {
        const auto copy = [&](const Matrix& outside, const Matrix& inside) {
          loads ? Copy(op, outside.Sized(inside.shape), inside) : Copy(op, inside, outside);
        };
        if (axes.size() < 2) return copy(global, local);
        code_.For(zero, rows, inner.Max(1), {}, [&](Num row, ValueRange) {
          Matrix part = global;
          Num rest = row / inner;
          for (const size_t axis : llvm::reverse(ArrayRef(axes).drop_back())) {
            part.offset = part.offset + rest % extents[axis] * strides[axis];
            rest = rest / extents[axis];
          }
          copy(part,
               local.From(row, 0).Sized({inner.Min(rows - row), cols, type->rows, type->cols}));
          return tile::Code::Values();
        });
      });
  if (!loads || type->pad == pto::Pad::kNull || type->IsBoxed() ||
      (type->space == Space::kMat && arch_ == Arch::kA3))
    return;
  const int64_t block = 32 / WidthOf(element);
  const auto rounded = [&](Num count, int64_t most) {
    return ((count + (block - 1)) / block * block).Min(most);
  };
  Pad(handle, valid, type->IsRowMajor() ? valid_rows : rounded(valid_rows, type->rows),
      type->IsRowMajor() ? rounded(valid_cols, type->cols) : valid_cols);
}

void Lifting::Move(const Instruction& op) {
  const Num zero = code_.Index(0);
  const std::array corner = {zero, zero};
  const tile::Shape to = Valid(op["dst"]);
  if (op.Is(Family::kConcat)) {
    NeedToLift(!op["src0Idx"], op_, "its rows differ in length");
    const Num first = code_(Valid(op["src0"]).cols);
    CopyPart(op, op["src0"], corner, corner, {to.rows, first, to.most_rows, to.most_cols});
    return CopyPart(op, op["src1"], corner, {zero, first},
                    {to.rows, Valid(op["src1"]).cols, to.most_rows, to.most_cols});
  }
  const tile::Shape from = Valid(op["src"]);
  if (op.Is(Family::kExtract))
    return CopyPart(op, op["src"], {Index(op["row"]), Index(op["col"])}, corner, to);
  if (op.Is(Family::kInsert))
    return CopyPart(op, op["src"], corner, {Index(op["row"]), Index(op["col"])}, from);
  const Space space = op.Tile("dst")->space;
  if (op.Is(Family::kFillPad)) {
    if (space == Space::kMat)
      return Pad(op["dst"], to, code_.Index(to.most_rows), code_.Index(to.most_cols));
    CopyPart(op, op["src"], corner, corner, from);
    return Pad(op["dst"], from, code_(to.rows), code_.Index(to.most_cols));
  }
  // Within vec only what both have valid is copied. Into the cube's buffers, whole boxes are.
  const auto moved = [&](Value source, Value target, int64_t most, int64_t room) {
    const Num count =
        op.Tile("src")->space == Space::kMat ? code_(source).Max(target).Min(most) : code_(source);
    return count.Min(space == Space::kVec ? Num::Term(target) : room);
  };
  CopyPart(op, op["src"], corner, corner,
           {moved(from.rows, to.rows, from.most_rows, to.most_rows),
            moved(from.cols, to.cols, from.most_cols, to.most_cols), to.most_rows, to.most_cols});
}

}  // namespace tileweave::pto::from_pto
