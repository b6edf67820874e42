#include "compiler/sim/blank_tiles.h"

#include "compiler/ir/constants.h"
#include "compiler/sim/decided.h"

namespace tileweave::pto {
namespace {

bool PassesFirstElementOn(const Instruction& op) {
  using enum Family;
  return llvm::is_contained({kElementwise, kRowReduce, kColReduce, kRowBroadcast, kColBroadcast,
                             kConvert, kTranspose, kMove, kMatrix, kStore},
                            op.family());
}

// False only if constant addresses show that the tile lies elsewhere.
bool MayHold(Value tile, const TileHandle& read, Arch arch) {
  if (SpaceOf(tile.getType()) != read.type->space) return false;
  while (Parent(tile)) tile = Parent(tile);
  auto one = tile.getDefiningOp<AllocTileOp>();
  const std::optional<int64_t> begin = ConstantOf(one ? one.getAddr() : Value());
  return !begin ||
         (*begin <= read.address && read.address < *begin + LayoutOf(one.getType(), arch).bytes);
}

// Whether it would be unwritten whatever was made up: no op that might have written it has been
// skipped, or steered elsewhere, by such a value.
bool IsNeverWritten(const Machine& machine, Operation* reader, Value handle,
                    const TileHandle& tile) {
  for (; Parent(handle); handle = Parent(handle)) {
    if (isa<SubviewOp>(handle.getDefiningOp()) && !DependsOnlyOnGiven(machine, {}, reader, handle))
      return false;
  }
  if (!isa_and_nonnull<AllocTileOp, AllocMultiTileOp>(handle.getDefiningOp())) return false;
  // Outside all branches, it runs before any later op of its loops.
  bool runs_at_once = true;
  for (Operation* outer = reader; !isa<func::FuncOp>(outer); outer = outer->getParentOp())
    runs_at_once &= !isa<scf::IfOp, scf::IndexSwitchOp>(outer);
  bool is_later = false;
  for (Operation* op : Descendants(reader->getParentOfType<func::FuncOp>())) {
    if (isa<func::CallOp, SyncWaitOp, WaitIntraBlockOp, WaitCrossBlockOp>(op)) return false;
    is_later |= op == reader;
    const Instruction writer(op);
    if (!writer || op == reader || (is_later && runs_at_once)) continue;
    for (const SlotSpec& slot : writer.spec().slots) {
      const Value written = slot.IsOutput() ? writer[slot.name] : Value();
      if (written && MayHold(written, tile, machine.arch) &&
          !DependsOnlyOnGiven(machine, {}, op, ControlAround(op, op->getOperands())))
        return false;
    }
  }
  return true;
}

}  // namespace

uint8_t BlankTiles::TagOf(Machine& machine, const Instruction& op, Value handle,
                          const TileHandle& tile) {
  if (Operation* writer = tile.memory->shadow.WriterOf(tile.address)) {
    const auto blank = blanks_.find({tile.memory, tile.address});
    return blank != blanks_.end() && blank->second.first == writer ? blank->second.second
                                                                   : kDefined;
  }
  const auto [verdict, added] =
      machine.findings.verdicts.try_emplace({handle.getAsOpaquePointer(), op.op()}, false);
  if (added) verdict->second = IsNeverWritten(machine, op.op(), handle, tile);
  return verdict->second ? machine.findings.TagFor(op.op(), handle) : kDefined;
}

void BlankTiles::Follow(Machine& machine, const Instruction& op, Handles handles) {
  if (!PassesFirstElementOn(op)) return;
  const auto holds_data = [](const TileHandle* tile) {
    return tile != nullptr && tile->memory != nullptr && tile->valid_rows * tile->valid_cols > 0;
  };
  uint8_t tag = kDefined;
  for (const SlotSpec& slot : op.spec().slots) {
    // A move may use the tile for its scales as scratch.
    const Value input = slot.role == Role::kRead && slot.name != "fp" ? op[slot.name] : Value();
    if (const TileHandle* tile = input ? handles(input) : nullptr; holds_data(tile))
      tag = std::max(tag, TagOf(machine, op, input, *tile));
  }
  if (op.Is(Family::kStore)) {
    if (tag != kDefined) machine.findings.ReportUndefined(tag, op.op(), "global memory");
  } else if (const TileHandle* result = handles(op.Destination()); holds_data(result)) {
    if (tag == kDefined) blanks_.erase({result->memory, result->address});
    if (tag != kDefined) blanks_[{result->memory, result->address}] = {op.op(), tag};
  }
}

}  // namespace tileweave::pto
