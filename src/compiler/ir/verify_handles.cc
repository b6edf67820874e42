// Rules of the ops that make tiles, pointers, views and stack objects.
#include "compiler/ir/constants.h"
#include "compiler/ir/program.h"
#include "compiler/ir/rules.h"
#include "compiler/ir/verify.h"
#include "llvm/ADT/TypeSwitch.h"

namespace tileweave::pto {

void VerifyStorage(Operation* op, TileType tile) {
  const TileLayout layout = LayoutOf(tile, TargetOf(op));
  if (!tile->IsBoxed()) {
    const int64_t bytes = (tile->IsRowMajor() ? tile->cols : tile->rows) * Bytes(ElementOf(tile));
    Expect(bytes % 32 == 0, op, "a {} of {} has {} bytes, but must have a multiple of 32",
           tile->IsRowMajor() ? "row" : "column", tile, bytes);
    return;
  }
  const bool any_rows = tile->space == Space::kVec || tile->fractal == 32 || tile->rows == 1;
  Expect((any_rows || tile->rows % layout.box_rows == 0) && tile->cols % layout.box_cols == 0, op,
         "{} must be a whole number of boxes of {}x{}", tile, layout.box_rows, layout.box_cols);
}

namespace {

void VerifyAddress(Operation* op, Value address, TileType tile, int64_t count) {
  const Arch arch = TargetOf(op);
  const int64_t bytes = LayoutOf(tile, arch).bytes * count;
  const int64_t capacity = Capacity(tile->HoldsMxScales() ? Space::kLeft : tile->space, arch);
  const int64_t begin = ConstantOf(address).value_or(0);
  Expect(begin % Alignment(tile->space) == 0, op,
         "misaligned: the address is {}, but in {} it must be a multiple of {}", begin,
         Name(tile->space), Alignment(tile->space));
  Expect(count == 1 || bytes / count % Alignment(tile->space) == 0, op,
         "misaligned: a slot has {} bytes, but in {} each must start at a multiple of {}",
         bytes / count, Name(tile->space), Alignment(tile->space));
  if (!address) return;
  Expect(begin >= 0 && begin <= capacity - bytes, op,
         "out-of-bounds: {} bytes at address {} do not fit in {}, which has {} on {}", bytes, begin,
         Name(tile->space), capacity, Name(arch));
}

void VerifyValidOperand(Operation* op, TileType tile, Axis axis, Value given) {
  const int64_t extent = ConstantOf(given).value_or(0);
  Expect(extent >= 0 && extent <= Extent(tile, axis), op,
         "out-of-bounds: {} {} are to be valid, but that must be 0 to {}", extent, Name(axis),
         Extent(tile, axis));
}

template <typename Alloc>
void VerifyAlloc(Alloc op, TileType tile, int64_t count) {
  VerifyStorage(op, tile);
  VerifyAddress(op, op.getAddr(), tile, count);
  for (const Axis axis : {Axis::kRows, Axis::kCols}) {
    const Value given = axis == Axis::kRows ? op.getValidRow() : op.getValidCol();
    Expect(!!given == (Valid(tile, axis) == kDynamic), op,
           "it takes {} if and only if the type's valid {} are `?`",
           axis == Axis::kRows ? "valid_row" : "valid_col", Name(axis));
    VerifyValidOperand(op, tile, axis, given);
  }
}

void VerifySubview(SubviewOp op) {
  const TileType whole = op.getSource().getType(), part = op.getType();
  Expect(op.getOffsets().size() == 2 && op.getSizes().size() == 2 &&
             !op.getValidRow() == !op.getValidCol(),
         op, "it takes two offsets, two sizes, and two valid extents or none");
  Expect(ElementOf(whole) == ElementOf(part) && whole->space == part->space &&
             whole->outer == part->outer && whole->inner == part->inner,
         op, "the result is {}, but must have the space, elements and layout of {}", part, whole);
  const TileLayout layout = LayoutOf(whole, TargetOf(op));
  for (const Axis axis : {Axis::kRows, Axis::kCols}) {
    const int i = static_cast<int>(axis);
    const int64_t size = IntegerOf(cast<mlir::IntegerAttr>(op.getSizes()[i]));
    const int64_t offset = ConstantOf(op.getOffsets()[i]).value_or(0);
    Expect(size == Extent(part, axis), op, "the size is {} {}, but the result has {}", size,
           Name(axis), Extent(part, axis));
    Expect(offset >= 0 && offset <= Extent(whole, axis) - size, op,
           "out-of-bounds: {} {} from {} on are not within the source's {}", size, Name(axis),
           offset, Extent(whole, axis));
    const int64_t box = axis == Axis::kRows ? layout.box_rows : layout.box_cols;
    Expect(offset % box == 0, op, "misaligned: the window starts after {} {}, but a box has {}",
           offset, Name(axis), box);
    const Value given = axis == Axis::kRows ? op.getValidRow() : op.getValidCol();
    VerifyValidOperand(op, part, axis, given);
    Expect(given || Valid(part, axis) != kDynamic, op,
           "the result's valid {} are `?`, so `valid [...]` must give them", Name(axis));
    const int64_t valid = ConstantOf(given).value_or(kDynamic);
    Expect(Agree(valid, Valid(part, axis)), op, "{} {} are to be valid, but the result has {}",
           valid, Name(axis), Valid(part, axis));
  }
}

void VerifyReinterpretation(Operation* op) {
  const auto from = cast<TileType>(op->getOperand(0).getType()),
             to = cast<TileType>(op->getResult(0).getType());
  const Arch arch = TargetOf(op);
  Expect(from->space == to->space && from->IsBoxed() == to->IsBoxed(), op,
         "{} cannot be read as {}: the space, and whether there are boxes, must stay", from, to);
  Expect(LayoutOf(to, arch).bytes <= LayoutOf(from, arch).bytes, op,
         "the result has {} bytes, but the source only {}", LayoutOf(to, arch).bytes,
         LayoutOf(from, arch).bytes);
  VerifyStorage(op, to);
}

void VerifyView(Operation* op, ValueRange sizes, ValueRange others) {
  const Type view = op->getResult(0).getType(), source = op->getOperand(0).getType();
  const ArrayRef<int64_t> shape = ViewShape(view);
  Expect(ElementOf(view) == ElementOf(source) && SpaceOf(source) == Space::kGlobal, op,
         "{} cannot be a view of {}", view, source);
  const size_t rank = IsView(source) ? ViewShape(source).size() : shape.size();
  Expect(sizes.size() == rank && others.size() == rank, op,
         "its lists have {} and {} values, but must have {}, one for each extent", sizes.size(),
         others.size(), rank);
  SmallVector<int64_t> given;
  for (const Value size : sizes) {
    given.push_back(ConstantOf(size).value_or(kDynamic));
    Expect(given.back() >= 0 || !ConstantOf(size), op,
           "out-of-bounds: an extent is {}, but cannot be negative", given.back());
  }
  // A window's type may drop extents, so then only the counts can be compared.
  if (shape.size() != rank)
    return Expect(Agree(ElementCount(shape), ElementCount(given)), op,
                  "the sizes hold {} elements, but the result is {}", ElementCount(given), view);
  for (size_t i = 0; i < rank; ++i)
    Expect(Agree(given[i], shape[i]), op, "extent {} is {}, but the result is {}", i, given[i],
           view);
}

void VerifyIndex(Operation* op, Value index, int64_t count) {
  const int64_t value = ConstantOf(index).value_or(0);
  Expect(value >= 0 && value < count, op, "out-of-bounds: the index is {}, but must be 0 to {}",
         value, count - 1);
}

template <typename Access>
void VerifyArrayAccess(Access op) {
  const LocalArrayType array = op.getObject().getType();
  Expect(op.getIndices().size() == array.getShape().size(), op, "there are {} indices for {}",
         op.getIndices().size(), array);
  Expect(op.getValue().getType() == array.getElementType(), op,
         "the value is {}, but the array is {}", op.getValue().getType(), array);
  for (const auto [index, extent] : llvm::zip(op.getIndices(), array.getShape()))
    VerifyIndex(op, index, extent);
}

template <typename Access>
void VerifyFieldAccess(Access op) {
  Type type = op.getObject().getType();
  for (const int64_t index : op.getPath()) {
    const auto record = dyn_cast<StructType>(type);
    Expect(record && index >= 0 && index < std::ssize(record.getFields()), op, "{} has no field {}",
           type, index);
    type = record.getFields()[index];
  }
  Expect(type == op.getValue().getType(), op,
         "the path leads to {}, but must lead to a scalar of the value's type, {}", type,
         op.getValue().getType());
}

}  // namespace

void VerifyHandle(Operation* any) {
  llvm::TypeSwitch<Operation*>(any)
      .Case([](AllocTileOp op) { VerifyAlloc(op, op.getType(), 1); })
      .Case([](AllocMultiTileOp op) {
        const TileType slot = op.getType().getSlot();
        VerifyAlloc(op, slot, op.getType().getCount());
        Expect(slot->compact != Compact::kRowPlusOne, op, "slots cannot have compact=row_plus_one");
        Expect(
            !op->hasAttr("pto.multi_buffer_addrs"), op,
            "slots follow each other from addr on, so pto.multi_buffer_addrs cannot be honoured");
      })
      .Case([](MultiTileGetOp op) {
        const MultiTileType multi = op.getSource().getType();
        Expect(op.getType() == multi.getSlot(), op, "the result is {}, but the slots are {}",
               op.getType(), multi.getSlot());
        VerifyIndex(op, op.getSlot(), multi.getCount());
      })
      .Case([](AssignOp op) {
        Expect(op.getType() == op.getSource().getType(), op,
               "the result must have the type of the tile");
        VerifyAddress(op, op.getAddr(), op.getType(), 1);
      })
      .Case([](DeclareTileOp op) { VerifyStorage(op, op.getType()); })
      .Case([](SubviewOp op) { VerifySubview(op); })
      .Case<ReshapeOp, BitcastOp>(VerifyReinterpretation)
      .Case([](SetValidShapeOp op) {
        const TileType tile = op.getSource().getType();
        Expect(tile->valid_rows == kDynamic && tile->valid_cols == kDynamic, op,
               "the tile is {}, but must have valid=?x?", tile);
        VerifyValidOperand(op, tile, Axis::kRows, op.getValidRow());
        VerifyValidOperand(op, tile, Axis::kCols, op.getValidCol());
      })
      .Case([](MakeViewOp op) { VerifyView(op, op.getShape(), op.getStrides()); })
      .Case([](PartitionOp op) { VerifyView(op, op.getSizes(), op.getOffsets()); })
      .Case<ViewDimOp, ViewStrideOp>(
          [](auto op) { VerifyIndex(op, op.getDim(), ViewShape(op.getSource().getType()).size()); })
      .Case([](AddPtrOp op) {
        Expect(op.getType() == op.getSource().getType(), op,
               "the result must have the type of the pointer");
      })
      .Case<CastPtrOp, TileAddressOp>([](auto op) {
        const Type from = op.getSource().getType(), to = op.getType();
        Expect(
            IsScalar(from) != IsScalar(to) || (!IsScalar(from) && SpaceOf(from) == SpaceOf(to)), op,
            "{} cannot become {}: a pointer stays in its space, and integers have their own casts",
            from, to);
      })
      .Case<ArrayGetOp, ArraySetOp>([](auto op) { VerifyArrayAccess(op); })
      .Case<StructGetOp, StructSetOp>([](auto op) { VerifyFieldAccess(op); })
      .Case<EventIdGetOp, EventIdSetOp>(
          [](auto op) { VerifyIndex(op, op.getIndex(), op.getObject().getType().getSize()); })
      .Case([](ReserveBufferOp op) {
        const auto space = static_cast<Space>(op.getLocation().getIndex());
        Expect(space == Space::kVec || space == Space::kMat, op,
               "the location is {}, but must be vec or mat", Name(space));
        Expect(op.getAutoAlloc() != op.getBase().has_value(), op,
               "it takes a base if and only if auto is false");
        const int64_t base = op.getBase().value_or(0), capacity = Capacity(space, TargetOf(op));
        Expect(base % Alignment(space) == 0, op,
               "misaligned: the base is {}, but must be a multiple of {}", base, Alignment(space));
        Expect(op.getSize() > 0 && base >= 0 && base <= capacity - op.getSize(), op,
               "out-of-bounds: {} bytes at address {} do not fit in {}, which has {}", op.getSize(),
               base, Name(space), capacity);
      })
      .Case<CubeSectionOp, VectorSectionOp>([](Operation* op) {
        const Core around = CoreOf(op->getParentOp());
        Expect(around == Core::kAny || around == CoreOf(op), op,
               "it is within code of kind {}, so it would never run", Name(around));
      });
}

}  // namespace tileweave::pto
