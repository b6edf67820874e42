#include "compiler/passes/later_reads.h"

#include "compiler/ir/instruction.h"
#include "compiler/ir/ops.h"

namespace tileweave::pto {
namespace {

// What is left of the bytes, on the path that is being followed.
using Left = SmallVector<Footprint, 2>;

class Search {
 public:
  explicit Search(Arch arch) : arch_(arch) {}

  std::optional<LaterRead> From(Operation* first, Left& left) const {
    for (Operation* op = first; op != nullptr && !left.empty(); op = op->getNextNode()) {
      if (const auto read = op->getNumRegions() > 0 ? Within(op, left) : Visit(op, left))
        return read;
    }
    return std::nullopt;
  }

  // Only what all arms of a branch write is gone after it. A loop that writes is taken to run.
  std::optional<LaterRead> Within(Operation* op, Left& left) const {
    Left after;
    for (Region& region : op->getRegions()) {
      Left own = left;
      Operation* first =
          region.empty() || region.front().empty() ? nullptr : &region.front().front();
      if (const auto read = From(first, own)) return read;
      for (const Footprint& part : own) {
        if (llvm::none_of(after, [&](const Footprint& kept) {
              return kept.Overlaps(part) && kept.begin <= part.begin && part.end <= kept.end;
            }))
          after.push_back(part);
      }
    }
    left = after;
    return std::nullopt;
  }

 private:
  bool Meets(Value handle, const Left& left) const {
    if (Owner(SpaceOf(handle.getType())) == Core::kAny) return false;
    return llvm::any_of(FootprintsOf(handle, arch_), [&](const Footprint& own) {
      return llvm::any_of(left, [&](const Footprint& part) { return part.Overlaps(own); });
    });
  }

  void Erase(Value handle, Left& left) const {
    if (!Meets(handle, left)) return;
    const Footprint written = FootprintsOf(handle, arch_)[0];
    if (!written.exact) return;
    for (const Footprint& part : std::exchange(left, {})) {
      if (!part.Overlaps(written)) {
        left.push_back(part);
        continue;
      }
      if (part.begin < written.begin) left.emplace_back(part).end = written.begin;
      if (written.end < part.end) left.emplace_back(part).begin = written.end;
    }
  }

  std::optional<LaterRead> Visit(Operation* op, Left& left) const {
    if (isa<func::ReturnOp>(op)) {
      // The caller has what it passed in.
      for (const Footprint& part : left) {
        if (part.root && isa<BlockArgument>(part.root)) return LaterRead{op, part.root};
      }
    }
    if (auto alloc = dyn_cast<AllocTileOp>(op); alloc && !alloc.getAddr()) Erase(alloc, left);
    const Instruction instruction(op);
    if (!instruction) {
      if (!isa<func::CallOp, func::ReturnOp>(op)) return std::nullopt;
      for (const Value handle : op->getOperands()) {
        if (Meets(handle, left)) return LaterRead{op, handle};
      }
      return std::nullopt;
    }
    for (const SlotSpec& slot : instruction.spec().slots) {
      const bool reads = instruction.Reads(slot) ||
                         (slot.role == Role::kUpdate && instruction.Is(Family::kElementwise));
      const Value handle = instruction[slot.name];
      if (reads && handle && Meets(handle, left)) return LaterRead{op, handle};
    }
    for (const SlotSpec& slot : instruction.spec().slots) {
      if (slot.role == Role::kWrite && instruction[slot.name]) Erase(instruction[slot.name], left);
    }
    return std::nullopt;
  }

  Arch arch_;
};

}  // namespace

std::optional<LaterRead> FindLaterRead(Operation* op, ArrayRef<Footprint> bytes, Arch arch) {
  const Search search(arch);
  Left left(bytes);
  for (; !isa<func::FuncOp>(op); op = op->getParentOp()) {
    if (const auto read = search.From(op->getNextNode(), left)) return read;
    if (!isa<scf::ForOp, scf::WhileOp>(op->getParentOp())) continue;
    Left next_trip = left;
    if (const auto read = search.Within(op->getParentOp(), next_trip)) return read;
  }
  return std::nullopt;
}

}  // namespace tileweave::pto
