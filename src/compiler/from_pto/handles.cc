// Tiles, views and pointers, as the numbers that they stand for.
#include "compiler/from_pto/lifting.h"
#include "compiler/ir/rules.h"
#include "llvm/ADT/TypeSwitch.h"

namespace tileweave::pto::from_pto {
namespace {

bool MayChange(Value tile) {
  return llvm::any_of(tile.getUsers(), llvm::IsaPred<SetValidShapeOp, AssignOp>);
}

}  // namespace

Value Lifting::Scratch(int64_t bytes) {
  OpBuilder builder = OpBuilder::atBlockBegin(&target_.front());
  return builder.create<tile::ScratchOp>(
      target_.getLoc(), tile::MemoryType::get(builder.getContext(), builder.getI8Type()), bytes);
}

void Lifting::Update(const Handle& tile) {
  for (const auto [at, number] : llvm::enumerate(tile.numbers))
    Set(One(tile.cells, code_.builder().getI64Type(), code_.Index(at)),
        number.As("index_cast", code_.builder().getI64Type()));
}

// Each value is a handle of its own, so resizing it leaves the one that it came from as it is.
void Lifting::Give(Value value, Handle handle) {
  handle.cells = {};
  if (isa<TileType>(value.getType()) && MayChange(value)) {
    handle.cells = Scratch(8 * std::ssize(handle.numbers));
    Update(handle);
  }
  handles_[value] = std::move(handle);
}

Handle Lifting::HandleOf(Value value) {
  Handle handle = handles_.at(value);
  for (size_t at = 0; handle.cells && at < handle.numbers.size(); ++at)
    handle.numbers[at] = Get(One(handle.cells, code_.builder().getI64Type(), code_.Index(at)))
                             .As("index_cast", code_.builder().getIndexType());
  return handle;
}

tile::Shape Lifting::Valid(Value tile) {
  const Handle handle = HandleOf(tile);
  const auto type = cast<TileType>(tile.getType());
  return {handle.numbers[1], handle.numbers[2], type->rows, type->cols};
}

void Lifting::SetValid(Handle& tile, TileType type, Value rows, Value cols) {
  for (const auto& [at, given, most] : {std::tuple(1, rows, type->rows), {2, cols, type->cols}}) {
    if (!given) continue;
    tile.numbers[at] = Index(given);
    Check(tile.numbers[at].Is("ule", most),
          fmt::format("out-of-bounds: its valid {} must be 0 to {}", at == 1 ? "rows" : "columns",
                      most));
  }
}

Handle Lifting::NewTile(TileType type, Num address, Value rows, Value cols) {
  NeedToLift(
      !type->HoldsMxScales() && ElementIn(ElementOf(type), "i8 i16 i32 i64 f16 bf16 f32 e4m3 e5m2"),
      op_, "it has MX scales, FP4 or HiFloat8");
  Value& memory = spaces_[type->space];
  if (!memory) {
    memory = Scratch(Capacity(type->space, arch_));
    sizes_[memory] = code_.Index(Capacity(type->space, arch_));
  }
  Handle tile = {{address, code_.Index(MostValid(type, Axis::kRows)),
                  code_.Index(MostValid(type, Axis::kCols))},
                 memory,
                 type};
  SetValid(tile, type, rows, cols);
  return tile;
}

bool Lifting::MakeHandle(Operation* any) {
  bool is_known = true;
  const auto give = [&](const Handle& handle) { Give(any->getResult(0), handle); };
  llvm::TypeSwitch<Operation*>(any)
      .Case([&](AllocTileOp op) {
        give(NewTile(op.getType(), Index(op.getAddr()), op.getValidRow(), op.getValidCol()));
      })
      .Case([&](AllocMultiTileOp) {})
      .Case([&](MultiTileGetOp op) {
        auto all = op.getSource().getDefiningOp<AllocMultiTileOp>();
        Check(Index(op.getSlot()).Is("ult", all.getType().getCount()),
              "out-of-bounds: there is no such slot");
        give(NewTile(
            op.getType(),
            Index(all.getAddr()) + Index(op.getSlot()) * LayoutOf(op.getType(), arch_).bytes,
            all.getValidRow(), all.getValidCol()));
      })
      .Case([&](DeclareTileOp op) {
        give(NewTile(op.getType(), code_.Index(-Capacity(Space::kVec, arch_)), {}, {}));
      })
      .Case([&](SubviewOp op) {
        const Handle whole = HandleOf(op.getSource());
        const TileLayout layout = LayoutOf(whole.storage, arch_);
        const Num row = Index(op.getOffsets()[0]), col = Index(op.getOffsets()[1]);
        Check((row % layout.box_rows + col % layout.box_cols).Is("eq", 0),
              "misaligned: it must start at a box");
        Handle part = NewTile(op.getType(),
                              whole.numbers[0] + row / layout.box_rows * layout.box_row_step +
                                  col / layout.box_cols * layout.box_col_step,
                              op.getValidRow(), op.getValidCol());
        part.storage = whole.storage;
        give(part);
      })
      .Case<ReshapeOp, BitcastOp>([&](auto op) {
        const Handle from = HandleOf(op.getSource());
        const TileType before = op.getSource().getType(), after = op.getType();
        Handle to = NewTile(after, from.numbers[0], {}, {});
        if (after->valid_rows == kDynamic && after->rows == before->rows)
          to.numbers[1] = from.numbers[1];
        if (after->valid_cols == kDynamic && after->cols == before->cols)
          to.numbers[2] = from.numbers[2];
        give(to);
      })
      .Case([&](AssignOp op) {
        Handle tile = HandleOf(op.getSource());
        tile.numbers[0] = Index(op.getAddr());
        Update(tile);
        give(tile);
      })
      .Case([&](SetValidShapeOp op) {
        Handle tile = HandleOf(op.getSource());
        SetValid(tile, op.getSource().getType(), op.getValidRow(), op.getValidCol());
        Update(tile);
      })
      .Case<GetValidShapeOp, ValidRowsOp, ValidColsOp>([&](Operation* op) {
        const Handle tile = HandleOf(op->getOperand(0));
        Give(op->getResults().back(), {{tile.numbers[2]}});
        if (!isa<ValidColsOp>(op)) give({{tile.numbers[1]}});
      })
      .Case([&](TileAddressOp op) {
        give({{HandleOf(op.getSource()).numbers[0]}, HandleOf(op.getSource()).memory});
      })
      .Case([&](AddPtrOp op) {
        give({{Number(op.getSource()) + Index(op.getOffset()) * Bytes(ElementOf(op.getType()))},
              HandleOf(op.getSource()).memory});
      })
      .Case([&](CastPtrOp op) {
        NeedToLift(!IsScalar(op.getType()) && !IsScalar(op.getSource().getType()), op,
                   "it takes an address as a number");
        give(HandleOf(op.getSource()));
      })
      .Case([&](MakeViewOp op) {
        Handle view = HandleOf(op.getSource());
        for (const Value number : op->getOperands().drop_front())
          view.numbers.push_back(Index(number));
        if (op.getLayoutAttr()) view.layout = op.getLayoutAttr().text();
        const auto shape = llvm::map_to_vector(
            op.getShape(), [&](Value x) { return tile::KnownInteger(Index(x)).value_or(-1); });
        if (isa<BlockArgument>(op.getSource()) && positions_.contains(view.memory) &&
            llvm::all_of(shape, [](int64_t x) { return x >= 0; }))
          result_.shapes.try_emplace(positions_[view.memory], shape);
        give(view);
      })
      .Case([&](PartitionOp op) {
        Handle view = HandleOf(op.getSource());
        const size_t rank = op.getSizes().size();
        NeedToLift(view.numbers.size() == 1 + 2 * rank, op,
                   "its source has another rank than its type shows");
        for (size_t i = 0; i < rank; ++i) {
          view.numbers[0] = view.numbers[0] + Index(op.getOffsets()[i]) *
                                                  view.numbers[1 + rank + i] *
                                                  Bytes(ElementOf(op.getType()));
          view.numbers[1 + i] = Index(op.getSizes()[i]).Max(0);
        }
        give(view);
      })
      .Case<ViewDimOp, ViewStrideOp>([&](auto op) {
        const Handle view = HandleOf(op.getSource());
        const int64_t rank = std::ssize(view.numbers) / 2,
                      axis = tile::KnownInteger(Index(op.getDim())).value_or(-1);
        NeedToLift(axis >= 0 && axis < rank, op, "its dimension is no constant within the rank");
        give({{view.numbers[1 + axis + (isa<ViewDimOp>(any) ? 0 : rank)]}});
      })
      .Case([&](DeclareArrayOp op) {
        const int64_t bytes = mlir::ShapedType::getNumElements(op.getType().getShape()) *
                              Bytes(ElementOf(op.getType()));
        const Value memory = Scratch(bytes);
        sizes_[memory] = code_.Index(bytes);
        give({{code_.Index(0)}, memory});
      })
      .Default([&](Operation*) { is_known = false; });
  return is_known;
}

}  // namespace tileweave::pto::from_pto
