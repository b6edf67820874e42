#include "compiler/ir/footprint.h"

#include "compiler/ir/constants.h"
#include "compiler/ir/instruction.h"
#include "compiler/ir/program.h"
#include "llvm/ADT/SetVector.h"

namespace tileweave::pto {
namespace {

// Of a tile with more, the users are not searched for one that changes its handle.
constexpr int kMaxUsers = 256;

bool Rebinds(mlir::OpOperand& use) {
  return isa<AssignOp, PopOp>(use.getOwner()) ||
         (use.getOperandNumber() == 1 && Instruction(use.getOwner()).Is(Family::kBind));
}

Footprint OfRoot(Value root, Arch arch) {
  const auto multi = dyn_cast<MultiTileType>(root.getType());
  const TileType tile = multi ? multi.getSlot() : dyn_cast<TileType>(root.getType());
  if (!tile) return {SpaceOf(root.getType()), root, 0, INT64_MAX, false};
  Footprint at = {tile->HoldsMxScales() ? Space::kUnspecified : tile->space, root, 0,
                  LayoutOf(tile, arch).bytes * (multi ? multi.getCount() : 1)};
  Value given;
  if (auto alloc = root.getDefiningOp<AllocTileOp>()) given = alloc.getAddr();
  if (auto alloc = root.getDefiningOp<AllocMultiTileOp>()) given = alloc.getAddr();
  const std::optional<int64_t> address = ConstantOf(given);
  if (!address || (tile->space == Space::kScaling && llvm::any_of(root.getUses(), Rebinds)))
    return at;
  return {at.space, nullptr, *address, *address + at.end};
}

std::optional<Footprint> ExactFootprint(Value tile, Arch arch) {
  const auto type = dyn_cast<TileType>(tile.getType());
  if (!type) return std::nullopt;
  const int64_t element = Bytes(ElementOf(type));
  int64_t offset = 0;
  Value root = tile;
  for (; isa_and_nonnull<SubviewOp, ReshapeOp, BitcastOp>(root.getDefiningOp());
       root = Parent(root)) {
    auto subview = root.getDefiningOp<SubviewOp>();
    if (!subview) continue;
    const auto row = ConstantOf(subview.getOffsets()[0]), col = ConstantOf(subview.getOffsets()[1]);
    // Windows side by side interleave, so their ends say nothing.
    if (!row || !col || StorageFormat(root) != subview.getType().getFormat()) return std::nullopt;
    offset += LayoutOf(subview.getType(), arch).Offset(*row, *col);
  }
  if (!Sources(root).empty()) return std::nullopt;
  Footprint at = OfRoot(root, arch);
  at.begin += offset;
  at.end = at.begin + LayoutOf(type, arch).Offset(type->rows - 1, type->cols - 1) + element;
  return at;
}

}  // namespace

SmallVector<Footprint, 1> FootprintsOf(Value handle, Arch arch) {
  if (const std::optional<Footprint> exact = ExactFootprint(handle, arch)) return {*exact};
  SmallVector<Footprint, 1> all;
  llvm::SmallSetVector<Value, 4> seen;
  seen.insert(handle);
  for (size_t i = 0; i < seen.size(); ++i) {
    const SmallVector<Value, 2> sources = Sources(seen[i]);
    if (sources.empty()) all.emplace_back(OfRoot(seen[i], arch)).exact = false;
    seen.insert(sources.begin(), sources.end());
  }
  return all;
}

bool MayShare(Value a, Value b, Arch arch) {
  const auto others = FootprintsOf(b, arch);
  return llvm::any_of(FootprintsOf(a, arch), [&](const Footprint& x) {
    return llvm::any_of(others, [&](const Footprint& y) { return x.Overlaps(y); });
  });
}

bool SurelyShare(Value a, Value b, Arch arch) {
  const auto x = ExactFootprint(a, arch), y = ExactFootprint(b, arch);
  return a == b || (x && y && x->Overlaps(*y));
}

bool StaysAsMade(Value tile) {
  int users = 0;
  return llvm::none_of(tile.getUses(), [&](mlir::OpOperand& use) {
    return ++users > kMaxUsers || isa<SetValidShapeOp>(use.getOwner()) || Rebinds(use);
  });
}

}  // namespace tileweave::pto
