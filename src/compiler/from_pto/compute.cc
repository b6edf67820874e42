// The instructions that compute, by their families.
#include "compiler/from_pto/lifting.h"
#include "compiler/ir/conversion.h"

namespace tileweave::pto::from_pto {

void Lifting::FillBody(Value tile, mlir::TypeRange elements, Body body) {
  const OpBuilder::InsertionGuard guard(code_.builder());
  Block* block =
      code_.builder().createBlock(&tile.getDefiningOp()->getRegion(0), {}, elements,
                                  SmallVector<Location>(elements.size(), code_.location()));
  const Value result =
      body(llvm::map_to_vector(block->getArguments(), [&](Value x) { return code_(x); }));
  NeedToLift(result != nullptr, op_, "the tile dialect lacks that function of integers");
  code_.Make("tile.yield", result);
}

Value Lifting::Map(const tile::Shape& shape, Type element, ValueRange inputs, Body body) {
  const Value result = Produce<tile::MapOp>(shape, element, inputs);
  FillBody(result, llvm::map_to_vector(inputs, tile::ElementType), body);
  return result;
}

Value Lifting::Widen(Value stored, Type element) {
  const Type wide = Wide(element);
  if (tile::ElementType(stored) == wide) return stored;
  if (!element.isInteger()) return Produce<tile::ConvertOp>(tile::ShapeOf(stored), wide, stored);
  return Map(tile::ShapeOf(stored), wide, stored,
             [&](ArrayRef<Num> x) { return Resized(x[0], wide, element.isUnsignedInteger()); });
}

Value Lifting::Narrow(Value wide, Type element) {
  const Type stored = Stored(element);
  if (tile::ElementType(wide) == stored) return wide;
  if (!element.isInteger()) return Produce<tile::ConvertOp>(tile::ShapeOf(wide), stored, wide);
  return Map(tile::ShapeOf(wide), stored, wide,
             [&](ArrayRef<Num> x) { return Resized(x[0], stored, false); });
}

Value Lifting::ReadWide(Value tile, const tile::Shape& shape) {
  return Widen(Read(tile, shape), ElementType(tile.getType()));
}

Num Lifting::Rounded(Num scalar, Type element) {
  if (element.isIntOrIndex() || Bytes(ElementOf(element)) >= 4) return scalar;
  if (auto constant = scalar.getDefiningOp<arith::ConstantOp>()) {
    const double value = cast<mlir::FloatAttr>(constant.getValue()).getValueAsDouble();
    return scalar.Like(internal::DecodeElement(internal::EncodeElement(value, ElementOf(element)),
                                               ElementOf(element)));
  }
  const Matrix one = One(Scratch(2), element, code_.Index(0));
  Set(one, scalar);
  return Get(one);
}

Num Lifting::ScalarAs(Value scalar, Type element) {
  const Type type = scalar.getType();
  const Num x = type.isIndex() ? Number(scalar).As("index_cast", code_.builder().getI64Type())
                               : Number(scalar);
  NeedToLift(type.isIntOrIndex() || !element.isInteger(), op_,
             "its scalar is a float, and its elements are not");
  if (element.isInteger())
    return Resized(Resized(x, Stored(element), type.isUnsignedInteger()), Wide(element),
                   element.isUnsignedInteger());
  return type == element
             ? x
             : Rounded(x.As(type.isIntOrIndex() ? "sitofp" : "truncf", Wide(element)), element);
}

// A column with the number of each row, or a row with that of each column.
Value Lifting::Counting(const tile::Shape& shape, int axis) {
  const tile::Shape along = axis == 0 ? shape.Flipped() : shape,
                    line = {code_.Index(1), along.cols, 1, along.most_cols};
  const Value numbers = Produce<tile::IndexOp>(line, code_.builder().getI32Type());
  return axis == 0
             ? Produce<tile::TransposeOp>(line.Flipped(), code_.builder().getI32Type(), numbers)
             : numbers;
}

// Each input is a wide tile or a scalar.
void Lifting::Apply(const Instruction& op, ValueRange inputs) {
  const TileType type = op.Tile("dst");
  const tile::Shape shape =
      type->space == Space::kMat
          ? tile::Shape{code_.Index(type->rows), code_.Index(type->cols), type->rows, type->cols}
          : Valid(op["dst"]);
  const Type wide = Wide(type.getElementType());
  NeedToLift(llvm::all_of(inputs, [&](Value x) { return tile::ElementType(x) == wide; }), op_,
             "its operands differ in their types");
  Write(op["dst"], Map(shape, wide, llvm::to_vector(llvm::make_filter_range(inputs, tile::IsTile)),
                       [&](ArrayRef<Num> elements) {
                         const auto* next = elements.begin();
                         return ScalarFunction(op.spec().function, ElementOf(type),
                                               llvm::map_to_vector(inputs, [&](Value x) {
                                                 return tile::IsTile(x) ? *next++ : code_(x);
                                               }));
                       }));
}

void Lifting::Broadcast(const Instruction& op) {
  const tile::Shape shape = Valid(op["dst"]);
  const bool by_row = op.Is(Family::kRowBroadcast);
  const Num one = code_.Index(1);
  const auto line = [&](Value tile) {
    if (!by_row) return ReadWide(tile, {one, shape.cols, 1, shape.most_cols});
    if (op["src"] || !cast<TileType>(tile.getType())->IsRowMajor())
      return ReadWide(tile, {shape.rows, one, shape.most_rows, 1});
    // A row-major "column" is a block of 32 bytes in each row.
    const int64_t block = 32 / Bytes(ElementOf(tile.getType()));
    const Value blocks =
        ReadWide(tile, {shape.rows, code_(shape.cols).Min(block), shape.most_rows, block});
    const Value places = Map(shape, code_.builder().getI32Type(), Counting(shape, 1),
                             [&](ArrayRef<Num> x) { return x[0] & (block - 1); });
    return Produce<tile::TakeOp>(shape, tile::ElementType(blocks), blocks, places);
  };
  if (op["src"]) return Apply(op, line(op["src"]));
  const auto first_is_spread = [&] { Apply(op, {line(op["src0"]), ReadWide(op["src1"], shape)}); };
  const auto second_is_spread = [&] { Apply(op, {ReadWide(op["src0"], shape), line(op["src1"])}); };
  if (by_row && !op.Tile("src0")->IsRowMajor()) return first_is_spread();
  if (!by_row || !op.Tile("src1")->IsRowMajor()) return second_is_spread();
  code_.If(code_(Valid(op["src0"]).cols).Is("ne", shape.cols) &
               code_(Valid(op["src1"]).cols).Is("eq", shape.cols),
           first_is_spread, second_is_spread);
}

// Of no elements, or into none, it writes nothing.
void Lifting::Reduce(const Instruction& op) {
  const bool by_row = op.Is(Family::kRowReduce);
  const Element element = ElementOf(op.Tile("src"));
  const StringRef function = op.spec().function;
  const Type wide = Wide(op.Tile("src").getElementType());
  tile::Shape from = by_row ? Valid(op["src"]) : Valid(op["src"]).Flipped();
  const tile::Shape room = Valid(op["dst"]);
  from.rows = code_(from.rows) * code_(from.cols).Min(room.rows).Min(room.cols).Min(1);
  const tile::Shape to = {from.rows, code_.Index(1), from.most_rows, 1};
  NeedToLift(Bytes(element) < 8, op_, "its integers have 64 bits");
  const Value identity =
      code_.Constant(wide, function == "add"   ? 0
                           : function == "mul" ? 1
                                               : internal::Extreme(element, function == "min"));
  const Value result = Produce<tile::ReduceOp>(by_row ? to : to.Flipped(), wide,
                                               ReadWide(op["src"], by_row ? from : from.Flipped()),
                                               identity, by_row ? 1 : 0);
  FillBody(result, {wide, wide},
           [&](ArrayRef<Num> x) { return ScalarFunction(function, element, x); });
  Write(op["dst"], result);
}

void Lifting::Convert(const Instruction& op) {
  const Type from = op.Tile("src").getElementType(), to = op.Tile("dst").getElementType();
  const tile::Shape shape = Valid(op["dst"]);
  Write(op["dst"], Map(shape, Wide(to), ReadWide(op["src"], shape), [&](ArrayRef<Num> x) {
          return Converted(x[0], from, to, NarrowingOf(op), arch_);
        }));
}

void Lifting::Multiply(const Instruction& op) {
  const tile::Shape left = Valid(op["lhs"]), right = Valid(op["rhs"]),
                    shape = {left.rows, right.cols, left.most_rows, right.most_cols};
  const Type sum = Wide(op.Tile("dst").getElementType());
  Value result = Produce<tile::MatmulOp>(
      shape, sum, Read(op["lhs"], left),
      Read(op["rhs"], {left.cols, right.cols, left.most_cols, right.most_cols}), ValueRange());
  if (op["acc"] || op["bias"]) {
    const Value addend =
        op["acc"] ? ReadWide(op["acc"], shape)
                  : ReadWide(op["bias"], {code_.Index(1), shape.cols, 1, shape.most_cols});
    result = Map(shape, sum, {result, addend}, [](ArrayRef<Num> x) { return x[0] + x[1]; });
  }
  Write(op["dst"], result);
}

void Lifting::Gather(const Instruction& op) {
  const tile::Shape shape = Valid(op["dst"]);
  const Type element = op.Tile("dst").getElementType();
  const Handle source = HandleOf(op["src"]);
  NeedToLift(source.storage->IsPlain() && op_->getNumResults() == 0 &&
                 Bytes(ElementOf(element)) == Bytes(ElementOf(op.Tile("src"))),
             op_, "it searches, or its source is not plain");
  const int64_t count = (op.Tile("src")->rows - 1) * source.storage->cols + op.Tile("src")->cols;
  const Matrix flat = One(source.memory, element, source.numbers[0] / Bytes(ElementOf(element)));
  if (op["indices"]) {
    const Value table = Load(flat.Sized({code_.Index(1), code_.Index(count), 1, count}));
    return Write(op["dst"], Produce<tile::TakeOp>(shape, Stored(element), table,
                                                  ReadWide(op["indices"], shape)));
  }
  // Its last digit is for the first of each four.
  const StringRef pattern = op.Text("maskPattern");
  const auto first = static_cast<int64_t>(4 - pattern.rfind('1')),
             step = static_cast<int64_t>(4 / pattern.count('1'));
  NeedToLift(op.Text("axis") != "col", op_, "it picks rows");
  const tile::Shape from = Valid(op["src"]);
  Check(code_(from.rows).Is("eq", shape.rows),
        "its tiles differ in their rows, which runs only in the simulator and on an NPU");
  const Num cols = ((code_(from.cols) + (step - 1 - first)) / step).Min(shape.cols);
  Write(op["dst"], Load({flat.memory,
                         element,
                         flat.offset + first,
                         code_.Index(source.storage->cols),
                         code_.Index(step),
                         {shape.rows, cols, shape.most_rows, shape.most_cols}}));
}

// A row of a mask has its bits from the lowest of its first byte on.
void Lifting::Compare(const Instruction& op) {
  const tile::Shape shape = Valid(op["src0"]);
  const Type element = op.Tile("src0").getElementType(), word = code_.builder().getI32Type(),
             byte = code_.builder().getI8Type();
  const Value x = ReadWide(op["src0"], shape),
              y = op.Tile("src1") ? ReadWide(op["src1"], shape) : x;
  const Num scalar = op.Tile("src1") ? Num() : ScalarAs(op["src1"], element);
  const Value truths = Map(shape, word, {x, y}, [&](ArrayRef<Num> e) {
    return Comparison(op.Text("cmpMode"), ElementOf(element), e[0], scalar ? scalar : e[1])
        .As("extui", word);
  });
  const tile::Shape bytes = {shape.rows, (code_(shape.cols) + 7) / 8, shape.most_rows,
                             (shape.most_cols + 7) / 8};
  const Value columns = Counting(bytes, 1);
  const Num last = (code_(shape.cols) - 1).As("index_cast", word);
  Value bits = Map(bytes, word, {}, [&](auto) { return last.Like(0); });
  for (const int bit : llvm::seq(8)) {
    const Value places =
        Map(bytes, word, columns, [&](ArrayRef<Num> j) { return (j[0] * 8 + bit).Min(last); });
    bits = Map(bytes, word, {bits, Produce<tile::TakeOp>(bytes, word, truths, places), columns},
               [&](ArrayRef<Num> e) {
                 return e[0] | (e[2] * 8 + bit).Above(last).Choose(0, e[1] << bit);
               });
  }
  const Handle mask = HandleOf(op["dst"]);
  Store(Narrow(bits, byte),
        {mask.memory, byte, mask.numbers[0],
         code_.Index(LayoutOf(mask.storage, arch_).box_row_step), code_.Index(1), bytes});
}

void Lifting::Select(const Instruction& op) {
  const tile::Shape shape = Valid(op["dst"]), bytes = {shape.rows, (code_(shape.cols) + 7) / 8,
                                                       shape.most_rows, (shape.most_cols + 7) / 8};
  const Type element = op.Tile("dst").getElementType(), word = code_.builder().getI32Type(),
             byte = code_.builder().getI8Type();
  const Handle mask = HandleOf(op["mask"]);
  const Value packed =
      Widen(Load({mask.memory, byte, mask.numbers[0],
                  code_.Index(LayoutOf(mask.storage, arch_).box_row_step), code_.Index(1), bytes}),
            byte);
  const Value columns = Counting(shape, 1),
              places = Map(shape, word, columns, [](ArrayRef<Num> j) { return j[0] >> 3; });
  const Value x = ReadWide(op["src0"], shape),
              y = op.Tile("src1") ? ReadWide(op["src1"], shape) : x;
  const Num scalar = op.Tile("src1") ? Num() : ScalarAs(op["src1"], element);
  Write(
      op["dst"],
      Map(shape, Wide(element), {Produce<tile::TakeOp>(shape, word, packed, places), columns, x, y},
          [&](ArrayRef<Num> e) {
            return (e[0] >> (e[1] & 7) & 1).Is("ne", 0).Choose(e[2], scalar ? scalar : e[3]);
          }));
}

void Lifting::Compute(const Instruction& op) {
  NeedToLift(!op["fp"] && !op["preQuantScalar"] && !op["lhsScale"] && !op.IsSet("accToVecMode"),
             op_, "it scales or splits on the way");
  const Type element = op.Tile("dst") ? op.Tile("dst").getElementType() : Type();
  switch (op.family()) {
    case Family::kElementwise: {
      SmallVector<Value> inputs;
      for (const SlotSpec& slot : op.spec().slots) {
        if (slot.role == Role::kScratch || slot.role == Role::kWrite) continue;
        inputs.push_back(op.Tile(slot.name) ? ReadWide(op[slot.name], Valid(op["dst"]))
                                            : ScalarAs(op[slot.name], element));
      }
      return Apply(op, inputs);
    }
    case Family::kRowBroadcast:
    case Family::kColBroadcast:
      return Broadcast(op);
    case Family::kRowReduce:
    case Family::kColReduce:
      return Reduce(op);
    case Family::kCompare:
      return Compare(op);
    case Family::kSelect:
      return Select(op);
    case Family::kConvert:
      return Convert(op);
    case Family::kMatrix:
      return Multiply(op);
    case Family::kGather:
      return Gather(op);
    case Family::kLoad:
    case Family::kStore:
      return Transfer(op);
    case Family::kMove:
    case Family::kExtract:
    case Family::kInsert:
    case Family::kFillPad:
    case Family::kConcat:
      return Move(op);
    case Family::kScalarLoad:
    case Family::kScalarStore:
      return AccessScalar(op_);
    case Family::kTranspose: {
      const tile::Shape shape = Valid(op["src"]);
      return Write(op["dst"], Produce<tile::TransposeOp>(shape.Flipped(), Stored(element),
                                                         Read(op["src"], shape)));
    }
    case Family::kSequence: {
      const tile::Shape valid = Valid(op["dst"]),
                        shape = {code_(valid.rows).Min(1), valid.cols, 1, valid.most_cols};
      const Num start = ScalarAs(op["start"], element);
      return Write(op["dst"], Map(shape, Wide(element), Counting(shape, 1), [&](ArrayRef<Num> j) {
                     return start + j[0].As(start.IsReal() ? "sitofp" : "extsi", start.getType()) *
                                        (op.IsSet("descending") ? -1 : 1);
                   }));
    }
    case Family::kTriangle: {
      const tile::Shape shape = Valid(op["dst"]);
      const Num diagonal = ScalarAs(op["diagonal"], code_.builder().getI32Type());
      return Write(op["dst"], Map(shape, Wide(element), {Counting(shape, 0), Counting(shape, 1)},
                                  [&](ArrayRef<Num> x) {
                                    return (x[1] - x[0])
                                        .Is(op.IsSet("upperOrLower") ? "sge" : "sle", diagonal)
                                        .Choose(code_.Constant(Wide(element), 1), 0);
                                  }));
    }
    default:
      NeedToLift(false, op_, "the tile dialect has nothing like it");
  }
}

}  // namespace tileweave::pto::from_pto
