#include "compiler/to_vpto/places.h"

#include "compiler/ir/constants.h"
#include "compiler/ir/program.h"
#include "llvm/ADT/TypeSwitch.h"

namespace tileweave::pto {
namespace {

// The op that has last given a tile its valid extents; null if that depends on the path.
Operation* LastSizing(Value tile, Operation* at) {
  SmallVector<Operation*> sizings;
  llvm::copy_if(tile.getUsers(), std::back_inserter(sizings),
                [](Operation* user) { return isa<SetValidShapeOp>(user); });
  if (sizings.empty()) return tile.getDefiningOp();
  const auto holds_one = [&](Operation* op) {
    return llvm::any_of(sizings, [&](Operation* x) { return op->isAncestor(x); });
  };
  for (; !isa<func::FuncOp>(at); at = at->getParentOp()) {
    for (Operation* op = at->getPrevNode(); op != nullptr; op = op->getPrevNode()) {
      if (op == tile.getDefiningOp() || holds_one(op))
        return op->getNumRegions() == 0 ? op : nullptr;
    }
    if (isa<scf::ForOp, scf::WhileOp>(at->getParentOp()) && holds_one(at->getParentOp())) break;
  }
  return nullptr;
}

std::array<Value, 2> ValidOf(Writer& writer, Value tile) {
  const auto type = cast<TileType>(tile.getType());
  Operation* sizing = LastSizing(tile, &*writer.getInsertionPoint());
  std::array<Value, 2> valid;
  llvm::TypeSwitch<Operation*>(sizing ? sizing : writer.getInsertionBlock()->getParentOp())
      .Case<AllocTileOp, SubviewOp, SetValidShapeOp>(
          [&](auto op) { valid = {op.getValidRow(), op.getValidCol()}; });
  for (const int axis : {0, 1}) {
    const int64_t fixed = axis == 0 ? type->valid_rows : type->valid_cols;
    if (!valid[axis] && fixed != kDynamic) valid[axis] = writer.Int(fixed);
    if (!valid[axis])
      valid[axis] = writer
                        .create<GetValidShapeOp>(writer.location, writer.getIndexType(),
                                                 writer.getIndexType(), tile)
                        ->getResult(axis);
  }
  return valid;
}

struct Strided {
  Value pointer;
  SmallVector<Value> shape, strides;
};

Strided ViewOf(Writer& writer, Value view) {
  if (auto whole = view.getDefiningOp<MakeViewOp>()) {
    NeedToLower(!whole.getLayoutAttr() || whole.getLayoutAttr().text().size() == 2,
                "its view has packed scales");
    NeedToLower(!whole.getLayoutAttr() || whole.getLayoutAttr().text() != "nz",
                "its view is in NZ order");
    return {whole.getSource(), whole.getShape(), whole.getStrides()};
  }
  auto part = view.getDefiningOp<PartitionOp>();
  NeedToLower(part != nullptr, "its view comes through a call, a branch or a loop");
  Strided source = ViewOf(writer, part.getSource());
  Value offset = writer.Int(0);
  for (const auto [start, stride] : llvm::zip(part.getOffsets(), source.strides))
    offset = writer.Plus(offset, writer.Do<arith::MulIOp>(start, stride));
  return {writer.Moved(source.pointer, offset), part.getSizes(), source.strides};
}

// A count, and its steps in bytes: in global memory, and in vec.
struct DmaAxis {
  Value count, outer, inner;
};

// From the innermost on. As in pto-isa, a transfer has the window's rows and the tile's columns.
SmallVector<DmaAxis> AxesOf(Writer& writer, Strided view, const Area& area) {
  const int64_t width = area.width();
  const auto bytes = [&](Value stride) { return writer.Plus(writer.Int(0), stride, width); };
  Value rows = writer.Int(1);
  for (const Value extent : llvm::drop_end(view.shape))
    rows = writer.Do<arith::MulIOp>(rows, extent);
  const Value cols = view.shape.back();
  const auto count = ConstantOf(writer.Do<arith::MulIOp>(rows, cols));
  const bool by_rows = area.col_step == width;
  // A window of another shape has the same elements in a row.
  if (count && count == ConstantOf(writer.Do<arith::MulIOp>(area.rows, area.cols)) &&
      !AreEqual(cols, area.cols)) {
    const bool is_column = ConstantOf(area.cols) == 1;
    NeedToLower(ConstantOf(rows) == 1 && is_column, "its window has another shape than its tile");
    return {{cols, bytes(view.strides.back()), writer.Int(area.row_step)}};
  }
  SmallVector<DmaAxis> axes = {
      {by_rows ? area.cols : cols, bytes(view.strides.back()), writer.Int(area.col_step)}};
  Value step = writer.Int(area.row_step);
  for (const auto [extent, stride] :
       llvm::reverse(llvm::zip(llvm::drop_end(view.shape), llvm::drop_end(view.strides)))) {
    axes.push_back({extent, bytes(stride), step});
    step = writer.Do<arith::MulIOp>(step, extent);
  }
  if (!by_rows && axes.size() > 1) {
    NeedToLower(AreEqual(rows, axes[1].count),
                "its tile is column-major, and its window has more than two axes");
    axes[1].count = area.rows;
    std::swap(axes[0], axes[1]);
  }
  // Nothing moves if the tile is empty.
  axes.push_back({writer.Do<arith::MinSIOp>(by_rows ? area.rows : area.cols, writer.Int(1)),
                  writer.Int(0), writer.Int(0)});
  return axes;
}

}  // namespace

bool AreEqual(Value a, Value b) {
  return a == b || (ConstantOf(a) && ConstantOf(a) == ConstantOf(b));
}

Area AreaOf(Writer& writer, Value tile) {
  const auto type = cast<TileType>(tile.getType());
  NeedToLower(type->space == Space::kVec && !type->IsBoxed(),
              "only plain tiles in vec are lowered");
  NeedToLower(ElementIn(ElementOf(type), "i8 i16 i32 f16 bf16 f32 e4m3 e5m2 hif8"),
              "a register has no such lanes");
  const TileLayout layout(StorageFormat(tile), Bytes(ElementOf(type)), Arch::kA5);
  const auto [rows, cols] = ValidOf(writer, tile);
  Area area = {
      type.getElementType(),           {}, rows, cols, layout.Offset(1, 0), layout.Offset(0, 1), 0,
      Capacity(Space::kVec, Arch::kA5)};
  const auto moves = [](Operation* user) { return isa<AssignOp>(user); };
  auto fresh = tile.getDefiningOp<AllocTileOp>();
  if (fresh && fresh.getAddr() && llvm::none_of(tile.getUsers(), moves)) {
    area.address = writer.Cast(fresh.getAddr(), writer.getIndexType());
  } else if (llvm::isa_and_nonnull<SubviewOp, ReshapeOp, BitcastOp>(tile.getDefiningOp()) &&
             llvm::none_of(Parent(tile).getUsers(), moves)) {
    const Area whole = AreaOf(writer, Parent(tile));
    std::tie(area.address, area.begin, area.end) = std::tie(whole.address, whole.begin, whole.end);
    if (auto part = tile.getDefiningOp<SubviewOp>()) {
      std::tie(area.row_step, area.col_step) = std::tie(whole.row_step, whole.col_step);
      area.address = writer.Plus(writer.Plus(area.address, part.getOffsets()[0], area.row_step),
                                 part.getOffsets()[1], area.col_step);
    }
  } else {
    const Value pointer = writer.create<TileAddressOp>(
        writer.location, PointerType::get(writer.getContext(), area.element, Space::kVec), tile);
    area.address =
        writer.Cast(writer.create<CastPtrOp>(writer.location, writer.getI64Type(), pointer),
                    writer.getIndexType());
  }
  if (const auto first = ConstantOf(area.address)) {
    area.begin = *first;
    area.end =
        *first + (type->rows - 1) * area.row_step + (type->cols - 1) * area.col_step + area.width();
  }
  return area;
}

void LowerTransfer(Writer& writer, const Instruction& op) {
  const bool loads = op.Is(Family::kLoad);
  const Value tile = op[loads ? "dst" : "src"];
  const Area area = AreaOf(writer, tile);
  const Strided view = ViewOf(writer, op[loads ? "src" : "dst"]);
  NeedToLower(Bytes(ElementOf(view.pointer.getType())) == area.width() &&
                  op.op()->getNumOperands() == 2 && op.Text("layout").size() < 3 &&
                  op.Text("layout") != "nz",
              "it converts or rearranges on the way");
  SmallVector<DmaAxis> axes = AxesOf(writer, view, area);
  Value length = writer.Int(area.width());
  if (AreEqual(axes[0].outer, length) && AreEqual(axes[0].inner, length)) {
    length = writer.Do<arith::MulIOp>(std::exchange(axes[0].count, writer.Int(1)), length);
  }
  const Pad pad = loads ? cast<TileType>(tile.getType())->pad : Pad::kNull;
  const bool pads = pad != Pad::kNull && ConstantOf(length).value_or(1) % kBlockBytes != 0;
  NeedToLower(!pads || (ConstantOf(axes[0].count) == 1 && area.element.isIntOrFloat()),
              "it pads rows that have gaps");
  llvm::erase_if(axes, [](const DmaAxis& axis) { return ConstantOf(axis.count) == 1; });
  if (axes.empty()) axes.push_back({writer.Int(1), writer.Int(0), writer.Int(0)});

  const Value local = writer.PointerTo(area.address, ElementType(view.pointer.getType()));
  SmallVector<Value> operands = {local, view.pointer};
  if (loads) operands = {view.pointer, local, writer.Wide(writer.Int(0))};
  operands.push_back(writer.Wide(length));
  SmallVector<StringRef> clauses;
  for (const auto& [count, outer, inner] : axes) {
    clauses.push_back(clauses.empty() ? "nburst(%, %, %)" : "loop(%, %, %)");
    for (const Value number : {count, loads ? outer : inner, loads ? inner : outer})
      operands.push_back(writer.Wide(number));
  }
  if (pads) {
    clauses.push_back("pad(%)");
    operands.push_back(writer.Number(
        pad == Pad::kZero ? 0 : Extreme(ElementOf(area.element), pad == Pad::kMax), area.element));
  }
  const bool adds = !loads && op.IsSet("atomicType");
  if (adds) {
    const std::string name =
        "set_atomic_" +
        (area.element.isInteger() ? fmt::format("s{}", 8 * area.width()) : ToText(area.element));
    NeedToLower(FindRecord(name) != nullptr, "its type has no atomic sum");
    writer.Op(name, {});
    writer.Op("set_atomic_add", {});
  }
  writer.Op(loads ? "mte_gm_ub" : "mte_ub_gm", operands, {}, {}, clauses);
  if (adds) writer.Op("set_atomic_none", {});
}

}  // namespace tileweave::pto
