// Orders the cores of a block wherever no FIFO and no signal does.
#include <set>

#include "compiler/ir/instruction.h"
#include "compiler/tile/control.h"
#include "compiler/to_pto/split.h"

namespace tileweave::to_pto {
namespace {

using pto::Core;
using pto::Instruction;

// Bits for the cores that make an access.
constexpr int kCube = 1, kFirstVector = 2, kSecondVector = 4;

struct Access {
  // Null for a signal, which follows all that the block has done.
  const void* memory;
  int cores;
  bool writes;

  auto operator<=>(const Access&) const = default;
};
using Accesses = std::set<Access>;

Value RootOf(Value handle) {
  while (const Value parent = pto::Parent(handle)) handle = parent;
  return handle;
}

bool Conflict(const Accesses& these, const Accesses& those) {
  return llvm::any_of(these, [&](const Access& a) {
    return llvm::any_of(those, [&](const Access& b) {
      return (a.memory == b.memory || a.memory == nullptr || b.memory == nullptr) &&
             a.cores != b.cores && (a.writes || b.writes);
    });
  });
}

// Calls `visit` with each tensor whose data an op touches, and whether it writes that.
void ForEachTensor(Operation* any, llvm::function_ref<void(Value, bool)> visit) {
  const Instruction op(any);
  if (!op || op.Is(pto::Family::kSetup) || op.Is(pto::Family::kNotify) ||
      op.Is(pto::Family::kAwait))
    return;
  for (const pto::SlotSpec& slot : op.spec().slots) {
    const Value operand = op[slot.name];
    if (operand && pto::SpaceOf(operand.getType()) == Space::kGlobal)
      visit(RootOf(operand), slot.IsOutput());
  }
}

class Arranger {
 public:
  Arranger(Instructions& code, const SplitHints& hints) : code_(code), hints_(hints) {
    // Its symmetric tensors follow a collective kernel's numbers.
    const auto is_symmetric = [&](Value root) {
      const auto before = code.function().front().getArguments().take_front(
          cast<BlockArgument>(root).getArgNumber());
      return llvm::any_of(before, [](Value other) { return other.getType().isIndex(); });
    };
    for (const auto& [notify, writes] : hints.announcements) {
      for (Operation* write : writes) {
        ForEachTensor(write, [&](Value root, bool is_target) {
          if (is_target && is_symmetric(root)) announced_.insert(write);
        });
      }
    }
  }

  // Each step can make work for the other.
  Meetings Run() {
    has_both_ = !code_.is_a5() && llvm::any_of(Descendants(code_.function()), IsCrossing);
    do {
      changed_ = false;
      written_.clear();
      meetings_.not_for_cube.clear();
      const std::vector<Operation*> ops = Descendants(code_.function());
      for (Operation* op : ops) {
        ForEachTensor(op, [&](Value root, bool writes) {
          if (writes) written_.insert(root);
        });
      }
      for (Operation* op : ops) PlaceNumber(op);
      if (!changed_ && !hints_.is_halved) Order(code_.function().front(), {});
      has_both_ |= !code_.is_a5() && meetings_.any;
    } while (changed_);
    return meetings_;
  }

 private:
  bool NeedsCube(Operation* op) const {
    return CoreFor(op, hints_) == Core::kCube || IsCrossing(op) || op->hasAttr(kMeetsAttr) ||
           Instruction(op).Is(pto::Family::kAwait);
  }

  // Collects the ops that follow from a number. False if the cube core needs one of them.
  bool Follow(Value number, DenseSet<Operation*>& following) const {
    llvm::SetVector<Value> values;
    values.insert(number);
    for (size_t i = 0; i < values.size(); ++i) {
      for (mlir::OpOperand& use : values[i].getUses()) {
        Operation* user = use.getOwner();
        if (const tile::Variable variable = tile::Variable::Taking(use)) {
          values.insert(variable.result());
          if (variable.argument()) values.insert(variable.argument());
          if (isa<scf::WhileOp>(variable.op))
            values.insert(variable.op->getRegion(0).getArgument(variable.index));
          continue;
        }
        if (isa<scf::ConditionOp>(user) && use.getOperandNumber() > 0) continue;
        if (isa<scf::ConditionOp>(user)) user = user->getParentOp();
        if (NeedsCube(user) ||
            llvm::any_of(Descendants(user), [&](Operation* op) { return NeedsCube(op); }))
          return false;
        following.insert(user);
        if (CoreFor(user, hints_) == Core::kAny)
          values.insert(user->result_begin(), user->result_end());
      }
    }
    return true;
  }

  // A number from vec, or from memory that changes, stays with the vector core if it can.
  void PlaceNumber(Operation* op) {
    const bool is_item = isa<pto::TGetValOp>(op);
    if (!is_item && !(isa<pto::LoadScalarOp>(op) && written_.contains(RootOf(op->getOperand(0)))))
      return;
    if (DenseSet<Operation*> following = {op}; Follow(op->getResult(0), following)) {
      meetings_.not_for_cube.insert(following.begin(), following.end());
    } else if (is_item) {
      code_.MoveBefore(op);
      const Type type = op->getResult(0).getType();
      const Value one = code_.Index(1),
                  box = code_.Op("pto.castptr", code_.Workspace("number", 512),
                                 code_.PointerTo(pto::ElementOf(type)));
      const Value view = code_.builder().create<pto::MakeViewOp>(
          op->getLoc(), pto::TensorViewType::get(op->getContext(), {1, 1}, type), box,
          ValueRange{one, one}, ValueRange{one, one}, nullptr);
      code_.Emit("tstore", {op->getOperand(0), view});
      code_.Emit("cmo.cacheinvalid", {}, {}, {{"addr", box}});
      op->replaceAllUsesWith(ValueRange{code_.Op("pto.load_scalar", {box, code_.Index(0)}, type)});
      op->erase();
      changed_ = true;
    }
  }

  Accesses AccessesOf(Operation* statement) const {
    Accesses found;
    statement->walk([&](Operation* op) {
      const Core core = meetings_.not_for_cube.contains(op) ? Core::kVector : CoreFor(op, hints_);
      if (Instruction(op).Is(pto::Family::kNotify) && !hints_.announcements.contains(op))
        found.insert({nullptr, kFirstVector, true});
      ForEachTensor(op, [&](Value root, bool writes) {
        if (!written_.contains(root) || (writes && announced_.contains(op))) return;
        const int vectors = kFirstVector | (has_both_ && !WritesGlobal(op) ? kSecondVector : 0);
        found.insert({root.getAsOpaquePointer(),
                      core == Core::kCube     ? kCube
                      : core == Core::kVector ? vectors
                                              : kCube | vectors,
                      writes});
      });
    });
    return found;
  }

  // Takes and gives the accesses since the last meeting.
  Accesses Order(Block& block, Accesses pending) {
    for (Operation& op : llvm::make_early_inc_range(block)) {
      if (op.hasAttr(kMeetsAttr)) pending.clear();
      Accesses own = AccessesOf(&op);
      const bool is_mixed = op.getNumRegions() > 0 && Conflict(own, own);
      if (!is_mixed && Conflict(pending, own)) {
        // A scalar is read anew only after the meeting.
        code_.MoveBefore(
            llvm::isa_and_nonnull<pto::InvalidateOp>(op.getPrevNode()) ? op.getPrevNode() : &op);
        code_.Make("pto.barrier", {}, {},
                   {{"pipe", pto::PipeAttr(op.getContext(), pto::Pipe::kAll)},
                    {kMeetsAttr, code_.builder().getUnitAttr()}});
        pending.clear();
        changed_ = meetings_.any = true;
      }
      if (is_mixed) {
        if (tile::IsLoop(&op)) pending.merge(own);
        own.clear();
        for (Region& region : op.getRegions()) {
          if (!region.empty()) own.merge(Order(region.front(), pending));
        }
      }
      pending.merge(own);
    }
    return pending;
  }

  Instructions& code_;
  const SplitHints& hints_;
  DenseSet<Operation*> announced_;
  DenseSet<Value> written_;
  Meetings meetings_;
  // On A2/A3 the second vector core must take part in FIFOs and meetings, so it runs all but the
  // writes.
  bool has_both_ = false, changed_ = false;
};

}  // namespace

bool WritesGlobal(Operation* op) {
  bool found = false;
  ForEachTensor(op, [&](Value, bool writes) { found |= writes; });
  return found;
}

Meetings ArrangeMeetings(Instructions& code, const SplitHints& hints) {
  return Arranger(code, hints).Run();
}

}  // namespace tileweave::to_pto
