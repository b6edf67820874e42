#include "compiler/ir/fifo.h"

#include "compiler/ir/facts.h"
#include "llvm/ADT/MapVector.h"

namespace tileweave::pto {
namespace {

constexpr int kCrossCoreFlags = 16;

bool IsFifoUse(const Instruction& op) {
  return op && op.family() > Family::kFifoOpen && op.family() <= Family::kFifoScale;
}

}  // namespace

Value EntryOf(const Instruction& use) {
  return use.op()->getNumResults() > 0 ? use.op()->getResult(0) : use["entry"];
}

Fifos::Fifos(ModuleOp top) : functions_(top) {
  std::vector<std::vector<Operation*>> bodies;
  for (const func::FuncOp function : functions_.all()) {
    for (Operation* op : bodies.emplace_back(Descendants(function))) {
      for (const Claim& claim :
           isa<SyncAllOp>(op) ? ClaimsOf(Instruction(op), TargetOf(op), {FactKind::kCoreFlags})
                              : Claims()) {
        library_flags_ |= claim.bound.least;
        library_user_ = op;
      }
      auto reserve = dyn_cast<ReserveBufferOp>(op);
      if (!reserve) continue;
      Expect(reservations_.try_emplace({function, reserve.getName()}, reserve).second, op,
             "this function already has a buffer named \"{}\"", reserve.getName());
    }
  }
  for (const std::vector<Operation*>& body : bodies) {
    const size_t first_end = ends_.size();
    for (Operation* op : body) {
      if (auto import = dyn_cast<ImportBufferOp>(op)) {
        Expect(functions_.Find(op, import.getPeerFunc()) != nullptr, op,
               "there is no function @{}, or more than one", import.getPeerFunc());
        Expect(Reservation(import) != nullptr, op, "@{} reserves no buffer named \"{}\"",
               import.getPeerFunc(), import.getName());
      }
      const Instruction instruction(op);
      if (instruction.Is(Family::kFifoOpen)) Open(instruction);
      if (IsFifoUse(instruction)) Attach(instruction, first_end);
      Expect(ends_.size() - first_end <= kCrossCoreFlags, op,
             "a function's FIFOs must fit in {} flags, at 2 for each direction", kCrossCoreFlags);
    }
  }

  // Ends belong together if they name the same buffer, or else have the same id.
  llvm::MapVector<std::tuple<Operation*, Operation*, int64_t>, SmallVector<FifoEnd*, 2>> groups;
  for (FifoEnd& end : ends_) {
    const Instruction op(end.op);
    const bool named = end.reserved[0] || end.reserved[1];
    const int64_t id = op.Integer(op.FindOption("id") != nullptr ? "id" : "flag_base");
    groups[{end.reserved[0], end.reserved[1], named ? 0 : id % (1 << 30) * 4 + end.dir_mask}]
        .push_back(&end);
  }
  DenseMap<std::pair<Operation*, int>, uint32_t> flags_taken;
  int number = 0;
  for (auto& [key, group] : groups) {
    for (FifoEnd* end : group) end->number = number;
    ++number;
    Join(group, flags_taken);
  }
}

ReserveBufferOp Fifos::Reservation(Value address) const {
  auto import = address ? address.getDefiningOp<ImportBufferOp>() : nullptr;
  if (!import) return address ? address.getDefiningOp<ReserveBufferOp>() : nullptr;
  const auto found =
      reservations_.find({functions_.Find(import, import.getPeerFunc()), import.getName()});
  return found == reservations_.end() ? nullptr : found->second;
}

void Fifos::Open(const Instruction& op) {
  FifoEnd& end = ends_.emplace_back();
  by_op_[op.op()] = &end;
  end.op = op.op();
  end.core = CoreOf(op.op());
  if (isa<CubeFifoOp, VectorFifoOp>(op.op())) {
    const Core wanted = isa<CubeFifoOp>(op.op()) ? Core::kCube : Core::kVector;
    Expect(end.core == wanted, op.op(), "it must be in a function or section of kind {}",
           Name(wanted));
  }
  end.dir_mask = op.Integer("dir_mask");
  Expect(end.dir_mask >= 1 && end.dir_mask <= 3, op.op(),
         "dir_mask is {}, but must be 1 (cube to vector), 2 (vector to cube) or 3 (both)",
         end.dir_mask);
  end.slot_bytes = op.Integer("slot_size");
  end.slots = op.IsSet("slot_num") ? op.Integer("slot_num") : end.dir_mask == 3 ? 4 : 8;
  end.local_slots = op.IsSet("local_slot_num") ? op.Integer("local_slot_num") : end.slots;
  end.epilogue = op.op()->getAttrOfType<EpilogueAttr>("acc_push_epilogue");
  for (const char* slot : {"gm_slot_buffer", "gm_slot_tensor", "gm_addr"}) {
    if (op[slot]) end.global = op[slot];
  }
  end.buffers = {op["c2v_consumer_buf"], op["v2c_consumer_buf"]};
  if (op["local_addr"])
    end.buffers = {op["local_addr"], op[end.dir_mask == 3 ? "peer_local_addr" : "local_addr"]};
  for (const Direction direction : {kToVector, kToCube}) {
    if (!end.Carries(direction)) end.buffers[direction] = nullptr;
    end.reserved[direction] = Reservation(end.buffers[direction]);
  }
}

void Fifos::Attach(const Instruction& use, size_t first_end) {
  Operation* op = use.op();
  FifoEnd* found = use["pipe"] ? by_op_.lookup(use["pipe"].getDefiningOp()) : nullptr;
  Expect(found != nullptr || !use["pipe"], op,
         "the handle must come straight from an op that initializes a FIFO");
  const Core core = CoreOf(op);
  for (size_t i = first_end; i < ends_.size() && !use["pipe"]; ++i) {
    if (ends_[i].core != core || Instruction(ends_[i].op).Integer("id") != use.Integer("id"))
      continue;
    Expect(found == nullptr, op, "more than one FIFO of this function has id {}",
           use.Integer("id"));
    found = &ends_[i];
  }
  Expect(found != nullptr, op, "no FIFO with id {} is initialized before it, on this core",
         use.Integer("id"));
  found->uses.push_back(use);
  by_op_[op] = found;
}

void Fifos::Join(ArrayRef<FifoEnd*> ends,
                 DenseMap<std::pair<Operation*, int>, uint32_t>& flags_taken) {
  std::optional<bool> no_split;
  std::optional<int64_t> base;
  uint32_t taken = 0;
  const auto flags_of = [&](FifoEnd* end) -> uint32_t& {
    return flags_taken[{end->op->getParentOfType<func::FuncOp>(), static_cast<int>(end->core)}];
  };
  const auto agree = [&](Operation* op, bool whole) {
    Expect(no_split.value_or(whole) == whole, op,
           "this FIFO is used both whole (split = 0, or nosplit) and split");
    no_split = whole;
  };
  for (FifoEnd* end : ends) {
    const Instruction op(end->op);
    for (const FifoEnd* other : ends) {
      if (other->core != end->core && end->peer == nullptr) end->peer = other;
    }
    if (end->op->hasAttr("nosplit")) agree(end->op, op.IsSet("nosplit"));
    for (const Instruction& use : end->uses) {
      // With flags given by hand, the program answers for its own protocol.
      if (op.IsSet("flag_base") && !end->op->hasAttr("nosplit") && no_split.has_value()) continue;
      if (!use.Is(Family::kFifoScale)) agree(use.op(), use.Integer("split") == 0);
    }
    if (op.IsSet("flag_base")) base = op.Integer("flag_base");
    taken |= flags_of(end);
  }
  const int count = ends[0]->dir_mask == 3 ? 4 : 2;
  const uint32_t mask = (1 << count) - 1;
  int64_t first = base.value_or(0);
  // An end in another file could not know to step aside.
  if (ends[0]->peer != nullptr) taken |= library_flags_;
  while (!base && (taken >> first & mask) != 0) first += 2;
  if (first >= 0 && library_flags_ != 0 &&
      (first > kCrossCoreFlags - count || (library_flags_ >> first & mask) != 0)) {
    Refuse(
        ends[0]->op,
        "it needs {} cross-core flags, but other FIFOs and the syncall at line {} leave it none{}",
        count, LineOf(library_user_), base ? " at its flag_base" : "");
  }
  Expect(first >= 0 && first <= kCrossCoreFlags - count, ends[0]->op,
         "a function's FIFOs must fit in {} flags, at 2 for each direction", kCrossCoreFlags);
  for (FifoEnd* end : ends) {
    end->flag_base = first;
    end->no_split = no_split.value_or(false);
    flags_of(end) |= mask << first;
  }
}

}  // namespace tileweave::pto
