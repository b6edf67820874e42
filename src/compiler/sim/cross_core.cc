// Flags and barriers between the cores of one rank.
#include "compiler/sim/core.h"

namespace tileweave::pto {
namespace {

// On A5, the cube core's ids from here on are those of the second vector core.
constexpr int kSecondVectorIds = 16;
// In the inbox, apart from the flags' own ids.
constexpr int kAllBlocksIds = 32, kSyncAllId = 64;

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
    receiver->inbox_[slot][id_.index].push_back({needed, Drained(pipe)});
  }
  return true;
}

bool SimCore::SyncAll(const Instruction& op) {
  const StringRef type = op.Text("core_type");
  const Core kind = type == "mix" ? Core::kAny : type == "aic_only" ? Core::kCube : Core::kVector;
  if (kind != Core::kAny && id_.kind != Core::kAny && kind != id_.kind) return true;
  const SmallVector<SimCore*> members = Neighbours(true, kind);
  if (!std::exchange(arrived_, true)) {
    for (SimCore* member : members)
      member->inbox_[kSyncAllId][id_.index].push_back(
          {static_cast<int>(members.size()), DrainedAll()});
    progressed_ = true;
  }
  Clock clock(id_.index);
  if (!TakeTokens(kSyncAllId, clock))
    return Wait(fmt::format("the other cores at a syncall, where {} of {} have arrived",
                            inbox_[kSyncAllId].size(), members.size()));
  arrived_ = false;
  Stall(clock);
  return true;
}

}  // namespace tileweave::pto
