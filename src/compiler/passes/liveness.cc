#include "compiler/passes/liveness.h"

#include "compiler/ir/constants.h"
#include "compiler/ir/instruction.h"
#include "compiler/ir/program.h"
#include "compiler/ir/scratch.h"
#include "llvm/ADT/SetVector.h"

namespace tileweave::pto {
namespace {

struct Touch {
  Operation* op;
  // The handle came around a loop, so the contents may be those of an earlier iteration.
  bool carried;
};

void CollectTouches(Value handle, Operation* user,
                    DenseMap<Operation*, SmallVector<Touch>>& touches) {
  llvm::SmallSetVector<std::pair<Value, int>, 4> seen;
  seen.insert({handle, 0});
  for (size_t i = 0; i < seen.size(); ++i) {
    const auto [value, carried] = seen[i];
    if (isa_and_nonnull<AllocTileOp, AllocMultiTileOp>(value.getDefiningOp()))
      touches[value.getDefiningOp()].push_back({user, carried != 0});
    if (const Value parent = Parent(value)) seen.insert({parent, carried});
    for (const Value incoming : Incoming(value))
      seen.insert({incoming, carried | isa<BlockArgument>(value)});
  }
}

// The library or the program keeps the address, and uses it later unseen.
bool KeepsAddress(Operation* op) {
  const Instruction instruction(op);
  const bool returns_handle =
      isa<func::CallOp>(op) && !llvm::all_of(op->getResultTypes(), IsScalar);
  return returns_handle || isa<PtrToIntOp, CastPtrOp, func::ReturnOp>(op) ||
         instruction.Is(Family::kSession) || instruction.Is(Family::kFifoScale);
}

// Nothing that the tile held before `op` can be read after it.
bool Overwrites(Operation* op, Operation* allocation) {
  auto alloc = dyn_cast<AllocTileOp>(allocation);
  const Instruction instruction(op);
  if (!alloc || !instruction || llvm::count(op->getOperands(), alloc.getResult()) != 1)
    return false;
  // Through another handle, or another valid shape, more might be read than is written here.
  const TileType type = alloc.getType();
  const bool whole = ConstantOf(alloc.getValidRow()).value_or(type->valid_rows) == type->rows &&
                     ConstantOf(alloc.getValidCol()).value_or(type->valid_cols) == type->cols;
  for (Operation* user : allocation->getUsers()) {
    if (isa<SetValidShapeOp>(user) || (!whole && !Instruction(user))) return false;
  }
  for (const SlotSpec& slot : instruction.spec().slots) {
    const Value operand = instruction[slot.name];
    if (operand && operand != alloc.getResult() && isa<TileType>(operand.getType()) &&
        (Parent(operand) || !Incoming(operand).empty())) {
      DenseMap<Operation*, SmallVector<Touch>> aliases;
      CollectTouches(operand, op, aliases);
      if (aliases.contains(allocation)) return false;
    }
  }
  return llvm::any_of(instruction.spec().slots, [&](const SlotSpec& slot) {
    return instruction[slot.name] == alloc.getResult() &&
           (slot.role == Role::kWrite || slot.role == Role::kScratch);
  });
}

Buffer Describe(Operation* op, Arch arch) {
  if (auto reserve = dyn_cast<ReserveBufferOp>(op))
    return {op, static_cast<Space>(reserve.getLocation().getIndex()), reserve.getSize(), 0, 0};
  const auto multi = dyn_cast<MultiTileType>(op->getResult(0).getType());
  const TileType tile = multi ? multi.getSlot() : cast<TileType>(op->getResult(0).getType());
  return {op, tile->HoldsMxScales() ? Space::kUnspecified : tile->space,
          LayoutOf(tile, arch).bytes * (multi ? multi.getCount() : 1), 0, 0};
}

}  // namespace

Liveness::Liveness(Operation* function, Arch arch) : ops(Descendants(function)) {
  const int end = std::ssize(ops) - 1;
  // The positions of an op and of the last one within it.
  DenseMap<Operation*, std::pair<int, int>> extent;
  DenseMap<Operation*, SmallVector<Touch>> touches;
  for (int i = 0; i <= end; ++i) {
    Operation* op = ops[i];
    extent[op] = {i, i};
    if (!Instruction(op) && !isa<func::CallOp>(op) && !KeepsAddress(op)) continue;
    for (const Value operand : op->getOperands()) {
      if (Owner(SpaceOf(operand.getType())) != Core::kAny) CollectTouches(operand, op, touches);
    }
  }
  for (int i = end; i >= 0; --i) {
    const int inner = extent[ops[i]].second;
    int& last = extent[ops[i]->getParentOp()].second;
    last = std::max(last, inner);
  }

  DenseMap<Operation*, int> numbers;
  for (Operation* op : ops) {
    if (!isa<AllocTileOp, AllocMultiTileOp, ReserveBufferOp>(op)) continue;
    numbers[op] = buffers.size();
    Buffer& buffer = buffers.emplace_back(Describe(op, arch));
    const ArrayRef<Touch> uses = touches[op];
    buffer.first = buffer.last = extent[uses.empty() ? op : uses[0].op].first;
    // The contents begin at the allocation, or at an op that overwrites them before every other
    // use.
    Operation* birth = op;
    if (!uses.empty() && Overwrites(uses[0].op, op) &&
        uses[0].op->getBlock()->findAncestorOpInBlock(*uses.back().op) != nullptr)
      birth = uses[0].op;
    bool forever = isa<ReserveBufferOp>(op);
    for (const Touch& use : uses) {
      Operation* span = use.op;
      for (Operation* outer = span; outer != function; outer = outer->getParentOp()) {
        const bool holds_birth = extent[outer].first <= extent[birth].first &&
                                 extent[birth].first <= extent[outer].second;
        if (isa<scf::ForOp, scf::WhileOp>(outer) && (!holds_birth || use.carried)) span = outer;
      }
      buffer.first = std::min(buffer.first, extent[span].first);
      buffer.last = std::max(buffer.last, extent[span].second);
      forever |= KeepsAddress(use.op);
    }
    buffer.idle = isa<AllocTileOp>(op) && llvm::all_of(uses, [&](const Touch& use) {
                    const Instruction user(use.op);
                    return user && user["tmp"] == op->getResult(0) &&
                           llvm::count(use.op->getOperands(), user["tmp"]) == 1 &&
                           !TouchesScratch(user, arch);
                  });
    if (forever) std::tie(buffer.first, buffer.last) = std::pair(0, end);
  }

  for (Buffer& buffer : buffers) {
    const Instruction op(ops[buffer.first]);
    const Value tile = buffer.op->getResult(0);
    if (!op || !op.spec().in_place || op["dst"] != tile) continue;
    // Another view of the input would be read at other places than are written.
    if (llvm::any_of(op.op()->getOperands(), [](Value v) {
          return isa<TileType>(v.getType()) && !v.getDefiningOp<AllocTileOp>();
        }))
      continue;
    for (const Value input : op.op()->getOperands()) {
      if (input == tile || input.getType() != tile.getType()) continue;
      const int number = numbers.lookup(input.getDefiningOp());
      if (buffers[number].last == buffer.first && buffers[number].first < buffer.first)
        buffer.heir_of = number;
    }
  }
}

}  // namespace tileweave::pto
