// Flags and barriers between the cores of one rank.
#include "compiler/ir/constants.h"
#include "compiler/sim/core.h"

namespace tileweave::pto {
namespace {

// On A5, the cube core's ids from here on are those of the second vector core.
constexpr int kSecondVectorIds = 16;
// In the inbox, apart from the flags' own ids.
constexpr int kAllBlocksIds = 32;
// A flag between cores is a counter of four bits.
constexpr size_t kMaxPendingSets = 15;

}  // namespace

bool SimCore::Wait(std::string what) {
  waiting_for_ = std::move(what);
  return false;
}

SmallVector<SimCore*> SimCore::Neighbours(bool whole_rank, Core kind) const {
  const int in_block = std::max(machine_.cube_cores + machine_.vector_cores, 1);
  const int first = id_.block_start - (whole_rank ? id_.block * in_block : 0);
  SmallVector<SimCore*> cores;
  for (int i = first; i < first + in_block * (whole_rank ? machine_.options.blocks : 1); ++i) {
    const Core other = machine_.cores[i]->id_.kind;
    if (kind == Core::kAny || other == kind || (other == Core::kAny && whole_rank))
      cores.push_back(machine_.cores[i]);
  }
  return cores;
}

void SimCore::Receive(Pipe pipe, const Clock& clock) {
  if (machine_.arch == Arch::kA3 || pipe == Pipe::kS) return Stall(clock);
  Known(pipe).Join(clock);
}

bool SimCore::TakeTokens(int id, Clock& clock) {
  auto& senders = inbox_[id];
  if (senders.empty() || std::ssize(senders) < senders.begin()->second.front().needed) return false;
  for (auto& [sender, tokens] : senders) {
    clock.Join(tokens.front().clock);
    tokens.pop_front();
  }
  std::erase_if(senders, [](const auto& entry) { return entry.second.empty(); });
  return true;
}

bool SimCore::UseCoreFlag(Operation* op) {
  const Pipe pipe = PipeOf(op->getAttrOfType<ChoiceAttr>("pipe")).value_or(Pipe::kS);
  const int64_t id = op->getNumOperands() > 0
                         ? Integer(op->getOperand(0))
                         : IntegerOf(op->getAttrOfType<mlir::IntegerAttr>("event_id"));
  const auto given = op->getAttrOfType<mlir::IntegerAttr>("ffts_mode");
  const int64_t mode = given                                        ? IntegerOf(given)
                       : isa<SetCrossBlockOp, WaitCrossBlockOp>(op) ? 0
                                                                    : 2;
  const bool addressed = machine_.arch == Arch::kA5 && mode == 2;
  const int count = addressed ? 2 * kSecondVectorIds : kSecondVectorIds;
  if (id < 0 || id >= count)
    machine_.findings.Stop("out-of-bounds", op,
                           fmt::format("the id is {}, but must be 0 to {}", id, count - 1));
  // Where the other kind of core is not in the file, checking sync alone takes its signals as
  // given.
  const bool alone = mode == 2 && (machine_.cube_cores == 0 || machine_.vector_cores == 0);

  if (isa<SyncWaitOp, WaitCrossBlockOp, WaitIntraBlockOp>(op)) {
    Clock clock(id_.index);
    const int own = addressed && id_.kind == Core::kVector ? id % kSecondVectorIds : id;
    if (!TakeTokens(own, clock) && !TakeTokens(kAllBlocksIds + id, clock) &&
        (machine_.has_data || !alone)) {
      return Wait(fmt::format(
          "the cross-core flag {}, which {}", id,
          inbox_[own].empty() ? "no other core has set" : "not all of the other cores have set"));
    }
    Receive(addressed ? pipe : Pipe::kS, clock);
    return true;
  }
  const Core other_kind = id_.kind == Core::kCube ? Core::kVector : Core::kCube;
  const SmallVector<SimCore*> receivers = Neighbours(mode == 0, mode == 2 ? other_kind : id_.kind);
  for (SimCore* receiver : receivers) {
    int slot = mode == 2 ? id : kAllBlocksIds + id;
    if (addressed && id_.kind == Core::kCube && receiver->id_.subblock != id / kSecondVectorIds)
      continue;
    if (addressed) slot = id % kSecondVectorIds + kSecondVectorIds * id_.subblock;
    const int needed = mode != 2                                 ? receivers.size()
                       : id_.kind == Core::kVector && !addressed ? machine_.vector_cores
                                                                 : 1;
    std::deque<Token>& pending = receiver->inbox_[slot][id_.index];
    pending.push_back({op, needed, Drained(pipe)});
    if (pending.size() <= kMaxPendingSets || !machine_.findings.IsNew("unbalanced", op)) continue;
    machine_.findings.Report(
        "unbalanced", op,
        fmt::format("the cross-core flag {} can be set {} times before {} waits for it, but counts "
                    "only to {}; let that core signal back",
                    id, pending.size(), receiver->Name(), kMaxPendingSets));
  }
  return true;
}

void SimCore::CheckInbox() {
  for (const auto& [id, senders] : inbox_) {
    for (const auto& [sender, tokens] : senders) {
      if (!machine_.findings.IsNew("unbalanced", tokens.back().op)) continue;
      machine_.findings.Report(
          "unbalanced", tokens.back().op,
          fmt::format("this cross-core flag is set more often than {} waits for it, by {}, and "
                      "would mislead the next kernel",
                      Name(), tokens.size()));
    }
  }
}

bool SimCore::SyncAll(const Instruction& op) {
  const StringRef type = op.Text("core_type");
  const Core kind = type == "mix" ? Core::kAny : type == "aic_only" ? Core::kCube : Core::kVector;
  if (kind != Core::kAny && id_.kind != Core::kAny && kind != id_.kind) return true;
  int64_t members = Neighbours(true, kind).size(), place = id_.rank;
  if (const Value used = op["used_cores"]; used && op.Text("mode") == "soft") {
    // A count that is made up, or is meant for more blocks than run, is no fault of the kernel.
    const int64_t count = Integer(used);
    // One vector core runs in place of a block's two if they do the same.
    const bool halved =
        kind != Core::kCube && machine_.cube_cores == 1 && machine_.vector_cores == 1;
    const bool means_all = halved && count == members + machine_.options.blocks;
    if (count > 0 && !means_all && (machine_.has_data || (ConstantOf(used) && count <= members))) {
      const Value workspace = op["gm_workspace"];
      members = count;
      place = IsView(workspace.getType()) ? ViewOf(workspace).address : Integer(workspace);
    }
  }
  if (!meeting_) {
    Machine::Barrier& barrier = machine_.barriers[{place, kind}];
    Begin(op.RouteOn(machine_.arch));
    End();
    if (barrier.last && !clock_.Behind(barrier.last->clock).empty() &&
        machine_.findings.IsNew("unbalanced", op_)) {
      machine_.findings.Report(
          "unbalanced", op_,
          fmt::format("this syncall is for {} cores, but {} can come to it as one more", members,
                      Name()));
    }
    if (!barrier.next) barrier.next = std::make_shared<Meeting>();
    meeting_ = barrier.next;
    meeting_->clock.Join(DrainedAll());
    if (++meeting_->arrived >= members) barrier.last = std::move(barrier.next);
    progressed_ = true;
  }
  if (meeting_->arrived < members)
    return Wait(fmt::format("the other cores at a syncall, where {} of {} have arrived",
                            meeting_->arrived, members));
  Stall(std::exchange(meeting_, nullptr)->clock);
  return true;
}

}  // namespace tileweave::pto
