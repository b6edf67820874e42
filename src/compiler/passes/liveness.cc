#include "compiler/passes/liveness.h"

#include "compiler/ir/constants.h"
#include "compiler/ir/facts.h"
#include "compiler/ir/footprint.h"
#include "compiler/ir/program.h"
#include "compiler/ir/rules.h"

namespace tileweave::pto {
namespace {

using Users = DenseMap<Value, Operation*>;

bool IsLocal(Value value) { return Owner(SpaceOf(value.getType())) != Core::kAny; }

// Gives `user` to a handle and to all that it may come from, unless they have one already.
void Attach(Users& users, Value handle, Operation* user) {
  for (SmallVector<Value> work = {handle}; !work.empty();) {
    const Value value = work.pop_back_val();
    if (users.try_emplace(value, user).second) work.append(Sources(value));
  }
}

// Scales that are filled before tget_scale_addr moves their handle must lie at that address
// already.
bool IsUsedBeforeItIsBound(Value scales) {
  const auto binds = [](Operation* user) { return Instruction(user).Is(Family::kBind); };
  return llvm::any_of(scales.getUsers(), [&](Operation* user) {
    return !binds(user) && llvm::all_of(scales.getUsers(), [&](Operation* other) {
      if (!binds(other)) return true;
      Operation* beside = other->getBlock()->findAncestorOpInBlock(*user);
      return beside != nullptr && beside->isBeforeInBlock(other);
    });
  });
}

// The library or the program keeps the address, and uses it later unseen.
bool KeepsAddress(Operation* op) {
  const Instruction instruction(op);
  const bool returns_handle =
      isa<func::CallOp>(op) && !llvm::all_of(op->getResultTypes(), IsScalar);
  return returns_handle || isa<PtrToIntOp, CastPtrOp, func::ReturnOp>(op) ||
         instruction.Is(Family::kSession) || instruction.Is(Family::kFifoScale);
}

// The handles whose contents must stay during an op. A loop keeps what it carries throughout.
SmallVector<Value> Kept(Operation* op) {
  SmallVector<Value> handles;
  if (Instruction(op) || isa<func::CallOp>(op) || KeepsAddress(op)) handles = op->getOperands();
  if (isa<scf::ForOp, scf::WhileOp>(op))
    llvm::append_range(handles, op->getRegion(0).getArguments());
  llvm::erase_if(handles, std::not_fn(IsLocal));
  return handles;
}

// An op writes no more than its inputs have.
bool HasFullInputs(const Instruction& op, TileType written) {
  const int64_t count = MostValid(written, Axis::kRows) * MostValid(written, Axis::kCols);
  if (op.Is(Family::kLoad)) return ElementCount(ViewShape(op["src"].getType())) >= count;
  if (op.Is(Family::kMove))
    return op.Tile("src")->valid_rows >= MostValid(written, Axis::kRows) &&
           op.Tile("src")->valid_cols >= MostValid(written, Axis::kCols);
  return op.Is(Family::kElementwise) || llvm::all_of(op.op()->getOperandTypes(), [](Type type) {
           return !isa<TileType>(type) || cast<TileType>(type)->HasStaticValid();
         });
}

// Nothing that the tile held before `op` can be read after it.
bool Overwrites(Operation* op, Operation* allocation) {
  auto alloc = dyn_cast<AllocTileOp>(allocation);
  const Instruction instruction(op);
  if (!alloc || !instruction || llvm::count(op->getOperands(), alloc.getResult()) != 1 ||
      !HasFullInputs(instruction, alloc.getType()))
    return false;
  // Through another handle, or another valid shape, more might be read than is written here.
  const TileType type = alloc.getType();
  const bool whole = ConstantOf(alloc.getValidRow()).value_or(type->valid_rows) == type->rows &&
                     ConstantOf(alloc.getValidCol()).value_or(type->valid_cols) == type->cols;
  const bool reads_alias = llvm::any_of(op->getOperands(), [](Value operand) {
    return IsLocal(operand) && !Sources(operand).empty();
  });
  for (Operation* user : allocation->getUsers()) {
    if (isa<SetValidShapeOp>(user) || ((!whole || reads_alias) && !Instruction(user))) return false;
  }
  return llvm::any_of(instruction.spec().slots, [&](const SlotSpec& slot) {
    return instruction[slot.name] == alloc.getResult() &&
           (slot.role == Role::kWrite || slot.role == Role::kScratch);
  });
}

bool IsIdle(Operation* allocation, Arch arch) {
  const Value tile = allocation->getResult(0);
  return isa<AllocTileOp>(allocation) && llvm::all_of(tile.getUsers(), [&](Operation* op) {
           const Instruction user(op);
           return user && user["tmp"] == tile && llvm::count(op->getOperands(), tile) == 1 &&
                  !TouchesScratch(user, arch);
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
  Users earliest, latest, unseen;
  for (int i = 0; i <= end; ++i) {
    extent[ops[i]] = {i, i};
    for (const Value handle : Kept(ops[i])) {
      Attach(earliest, handle, ops[i]);
      if (KeepsAddress(ops[i])) Attach(unseen, handle, ops[i]);
    }
  }
  for (int i = end; i >= 0; --i) {
    const int inner = extent[ops[i]].second;
    int& last = extent[ops[i]->getParentOp()].second;
    last = std::max(last, inner);
  }
  std::vector<Operation*> by_end = ops;
  std::ranges::sort(by_end, {},
                    [&](Operation* op) { return std::pair(-extent[op].second, extent[op].first); });
  for (Operation* op : by_end) {
    for (const Value handle : Kept(op)) Attach(latest, handle, op);
  }

  DenseMap<Operation*, int> numbers;
  for (Operation* op : ops) {
    if (!isa<AllocTileOp, AllocMultiTileOp, ReserveBufferOp>(op)) continue;
    numbers[op] = buffers.size();
    Buffer& buffer = buffers.emplace_back(Describe(op, arch));
    buffer.idle = IsIdle(op, arch);
    Operation *first = earliest.lookup(op->getResult(0)), *last = latest.lookup(op->getResult(0));
    if (first == nullptr) first = last = op;
    // The contents begin at the allocation, or at an op that overwrites them before every other
    // use.
    Operation* birth =
        Overwrites(first, op) && first->getBlock()->findAncestorOpInBlock(*last) != nullptr ? first
                                                                                            : op;
    const auto span = [&](Operation* use) {
      for (Operation* outer = use; outer != function; outer = outer->getParentOp()) {
        const bool holds_birth = extent[outer].first <= extent[birth].first &&
                                 extent[birth].first <= extent[outer].second;
        if (isa<scf::ForOp, scf::WhileOp>(outer) && !holds_birth) use = outer;
      }
      return extent[use];
    };
    const bool forever = isa<ReserveBufferOp>(op) || unseen.contains(op->getResult(0));
    buffer.first = forever ? 0 : span(first).first;
    buffer.last = forever ? end : span(last).second;
  }

  const auto number_of = [&](Value tile) {
    return tile.getDefiningOp<AllocTileOp>() ? numbers.lookup(tile.getDefiningOp()) : -1;
  };
  for (int i = 0; i <= end; ++i) {
    const Instruction op(ops[i]);
    if (!op) continue;
    // pto-isa takes address 0 for none.
    if (op.Is(Family::kSession) && op["scratch"]) {
      for (const Footprint& part : FootprintsOf(op["scratch"], arch)) {
        if (part.root && number_of(part.root) >= 0) buffers[number_of(part.root)].floor = 1;
      }
    }
    for (const Claim& claim : ClaimsOf(op, arch, {FactKind::kTied})) {
      const int tied = number_of(op[claim.fact->slots]), lead = number_of(op[claim.fact->detail]);
      if (tied < 0 || lead < 0 || tied == lead) continue;
      Buffer &a = buffers[tied], &b = buffers[lead];
      const Value tile = a.op->getResult(0);
      if (claim.bound.least > 1 && (StaysAsMade(tile) || IsUsedBeforeItIsBound(tile))) {
        a.scales_of = lead;
        std::tie(b.first, b.last) = std::pair(std::min(a.first, b.first), std::max(a.last, b.last));
      } else if (a.first < i && a.last == i && b.first == i && a.bytes == b.bytes) {
        b.heir_of = tied;
        b.must_inherit = true;
      }
    }
  }

  for (Buffer& buffer : buffers) {
    const Instruction op(ops[buffer.first]);
    const Value tile = buffer.op->getResult(0);
    if (!op || op["dst"] != tile || !WorksInPlace(op, arch)) continue;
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
