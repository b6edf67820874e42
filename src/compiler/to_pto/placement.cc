#include "compiler/to_pto/placement.h"

#include "mlir/IR/Matchers.h"

namespace tileweave::to_pto {
namespace {

using tile::Variable;

bool HasGapsAlong(tile::WindowOp window, const Shape& shape, int axis) {
  return axis == 0 ? shape.most_rows > 1 && tile::KnownInteger(window.getRowStride()) != 1
                   : shape.most_cols > 1 && tile::KnownInteger(window.getColStride()) != 1;
}

Value CarriedBy(Value tile) {
  auto sized = tile.getDefiningOp<tile::SizedOp>();
  return sized ? sized.getSource() : Value();
}

// Each trip of the loops around it must write other elements, since the halves are not ordered.
bool StoresOnce(Operation* store) {
  for (Operation* outer = store->getParentOp(); !isa<FuncOp>(outer); outer = outer->getParentOp()) {
    if (tile::IsLoop(outer) && !outer->hasAttr(tile::kIndependentAttr)) return false;
  }
  return true;
}

bool KeepsToRows(Operation* op, Placement& placement) {
  if (auto product = dyn_cast<tile::MatmulOp>(op)) return product.getScales().empty();
  if (auto store = dyn_cast<tile::StoreOp>(op))
    return placement.StoredSum(store) ||
           (tile::ShapeOf(store.getValue()).most_rows > 1 && StoresOnce(op));
  if (auto sized = dyn_cast<tile::SizedOp>(op)) {
    Operation* carrier = Variable::Holding(sized.getSource()).op;
    return sized.getRows().getDefiningOp() != carrier && sized.getCols().getDefiningOp() != carrier;
  }
  if (auto reduce = dyn_cast<tile::ReduceOp>(op); reduce && reduce.getAxis() == 0) return false;
  if (!isa<tile::MapOp, tile::ReduceOp, tile::ConvertOp, tile::BitcastOp, tile::ScanOp,
           tile::SortOp, tile::TakeOp>(op))
    return isa<tile::WindowOp, tile::LoadOp, tile::GetOp, tile::IndexOp, tile::YieldOp,
               tile::CheckOp, tile::PhaseOp, tile::BlockIndexOp, tile::BlockCountOp>(op);
  return llvm::all_of(llvm::make_filter_range(op->getOperands(), tile::IsTile), [&](Value input) {
    const int64_t rows = tile::ShapeOf(input).most_rows;
    return rows == 1 || Padded(rows) == Padded(tile::ShapeOf(op->getResult(0)).most_rows);
  });
}

}  // namespace

Placement::Placement(FuncOp function) {
  for (Operation* op : Descendants(function)) positions_.try_emplace(op, positions_.size());
}

bool Placement::IsZero(Value tile) {
  auto fill = tile.getDefiningOp<tile::MapOp>();
  return fill && fill.getInputs().empty() &&
         mlir::matchPattern(fill.getBody().front().getTerminator()->getOperand(0),
                            mlir::m_AnyZeroFloat());
}

std::optional<Placement::Addition> Placement::AdditionOf(Operation* op) {
  auto map = dyn_cast<tile::MapOp>(op);
  if (!map || map.getInputs().size() != 2) return std::nullopt;
  Block& body = map.getBody().front();
  if (!llvm::hasNItems(body, 2) || !isa<mlir::arith::AddFOp, mlir::arith::AddIOp>(body.front()) ||
      !llvm::equal(body.front().getOperands(), body.getArguments()))
    return std::nullopt;
  for (const int side : {1, 0}) {
    auto product = map.getInputs()[side].getDefiningOp<tile::MatmulOp>();
    const Value previous = map.getInputs()[1 - side];
    if (product && product->hasOneUse() && product->getBlock() == op->getBlock() &&
        product.getType() == map.getType() && previous.getType() == map.getType())
      return Addition{previous, product};
  }
  return std::nullopt;
}

SmallVector<Operation*> Placement::Overwriters(Value tile) {
  SmallVector<Operation*> found;
  for (mlir::OpOperand& use : tile.getUses()) {
    const std::optional<Addition> addition = AdditionOf(use.getOwner());
    if (Variable::Taking(use) || (addition && addition->previous == tile))
      found.push_back(use.getOwner());
  }
  return found;
}

bool Placement::IsOverwrittenOnce(Value tile) {
  const SmallVector<Operation*> users = Overwriters(tile);
  for (const auto [index, user] : llvm::enumerate(users)) {
    const auto excludes = [one = user](Operation* other) {
      return tile::AreAlternatives(one, other);
    };
    if (tile::RepeatsFor(user, tile) || !llvm::all_of(ArrayRef(users).take_front(index), excludes))
      return false;
  }
  return true;
}

// What the region has only added products to: its argument, or a tile from outside. Or null.
Value Placement::BaseOf(Value tile, Region& region) {
  while (tile && IsOverwrittenOnce(tile)) {
    const Value carried = CarriedBy(tile);
    if (!region.isAncestor(tile.getParentRegion()) || (carried && isa<BlockArgument>(carried)))
      return tile;
    const std::optional<Addition> addition = AdditionOf(tile.getDefiningOp());
    tile = addition ? addition->previous : carried ? StartOf(Variable::Holding(carried)) : Value();
  }
  return {};
}

// What a loop or a branch has only added products to, or null.
Value Placement::StartOf(const Variable& variable) {
  if (starts_.contains(variable.result())) return starts_[variable.result()];
  const SmallVector<Value, 2> ends = variable.ends();
  const Value base = BaseOf(ends.back(), variable.op->getRegions().back());
  Value start;
  if (base && variable.start()) {
    if (CarriedBy(base) == variable.argument() && base != ends[0]) start = variable.start();
  } else if (base && base == BaseOf(ends[0], variable.op->getRegion(0)) && !IsZero(base)) {
    start = base;
  }
  return starts_[variable.result()] = start;
}

bool Placement::IsSum(const Variable& variable) {
  const Value start = StartOf(variable);
  return start && CanGoOn(start);
}

bool Placement::IsSum(Value tile) {
  if (sums_.contains(tile)) return sums_[tile];
  const bool is_sum =
      CarriedBy(tile) ? IsSum(Variable::Holding(CarriedBy(tile)))
                      : tile.getDefiningOp<tile::MatmulOp>() || AddsInPlace(tile.getDefiningOp());
  return sums_[tile] = is_sum;
}

std::optional<Placement::Addition> Placement::AddsInPlace(Operation* op) {
  const std::optional<Addition> addition = AdditionOf(op);
  return addition && CanGoOn(addition->previous) ? addition : std::nullopt;
}

Value Placement::StoredSum(tile::StoreOp store) {
  Value sum = store.getValue();
  if (auto convert = sum.getDefiningOp<tile::ConvertOp>();
      convert && convert->hasOneUse() && pto::ElementIn(tile::ElementOf(sum), "f16 bf16") &&
      tile::ElementOf(convert.getSource()) == Element::kF32)
    sum = convert.getSource();
  const bool is_direct =
      IsSum(sum) &&
      !HasGapsAlong(store.getWindow().getDefiningOp<tile::WindowOp>(), tile::ShapeOf(sum), 1) &&
      llvm::all_of(Overwriters(sum),
                   [&](Operation* user) { return positions_[store] < positions_[user]; });
  return is_direct ? sum : Value();
}

bool Placement::LoadsToMat(Value tile) {
  auto load = tile.getDefiningOp<tile::LoadOp>();
  if (!load || load.getSpace() == "vec") return false;
  auto window = load.getWindow().getDefiningOp<tile::WindowOp>();
  return !HasGapsAlong(window, tile::ShapeOf(tile), 0) ||
         !HasGapsAlong(window, tile::ShapeOf(tile), 1);
}

bool Placement::InMat(Value tile) {
  return llvm::any_of(tile.getUses(), [](mlir::OpOperand& use) {
    return isa<tile::MatmulOp>(use.getOwner()) && use.getOperandNumber() < 4;
  });
}

bool Placement::InVec(Value tile) {
  return llvm::any_of(tile.getUses(), [&](mlir::OpOperand& use) {
    Operation* user = use.getOwner();
    // Scales that are loaded go their own way.
    if (isa<tile::MatmulOp>(user))
      return use.getOperandNumber() < 4 ? !LoadsToMat(tile) : !tile.getDefiningOp<tile::LoadOp>();
    if (const Variable variable = Variable::Taking(use)) return !IsSum(variable);
    if (isa<tile::ConvertOp>(user)) return InVec(user->getResult(0));
    if (auto store = dyn_cast<tile::StoreOp>(user)) return !StoredSum(store);
    return !AddsInPlace(user);
  });
}

bool CanHalve(FuncOp function, Placement& placement) {
  const DenseSet<Value> written = tile::WrittenMemories(function);
  DenseSet<Value> seen;
  bool multiplies = false, has_rows = false;
  for (Operation* op : Descendants(function)) {
    if (!isa<tile::TileDialect>(op->getDialect())) continue;
    if (!KeepsToRows(op, placement)) return false;
    for (const Value operand : op->getOperands()) {
      if (isa<tile::WindowType>(operand.getType()) && written.contains(tile::MemoryOf(operand)) &&
          !seen.insert(tile::MemoryOf(operand)).second)
        return false;
    }
    multiplies |= isa<tile::MatmulOp>(op);
    has_rows |= llvm::any_of(op->getResults(), [&](Value result) {
      return tile::IsTile(result) && tile::ShapeOf(result).most_rows > 1 && placement.InVec(result);
    });
  }
  return multiplies && has_rows;
}

}  // namespace tileweave::to_pto
