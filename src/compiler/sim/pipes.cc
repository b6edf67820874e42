// How the pipes of one core are ordered.
#include "compiler/ir/constants.h"
#include "compiler/sim/core.h"

namespace tileweave::pto {
namespace {

std::string FlagName(Pipe from, Pipe to, int64_t id) {
  return fmt::format("the flag from {} to {} with id {}", Name(from), Name(to), id);
}

}  // namespace

Clock SimCore::Drained(Pipe lane) const {
  const int i = static_cast<int>(lane);
  Clock clock = known_[i];
  clock.Set(lane, issued_[i]);
  clock.time = std::max(clock.time, idle_at_[i]);
  return clock;
}

Clock SimCore::DrainedAll() const {
  Clock clock(id_.index);
  for (int pipe = 0; pipe < kNumPipes; ++pipe) clock.Join(Drained(static_cast<Pipe>(pipe)));
  return clock;
}

void SimCore::Stall(const Clock& until) {
  // Joining once lets the lanes share what they learn of other cores.
  Clock own(id_.index);
  own.Join(until);
  for (Clock& known : known_) known.Join(own);
}

void SimCore::CheckLibraryFlags(const EventIds& used) {
  for (const auto& [key, flag] : flags_) {
    const auto [from, to, id] = key;
    if ((used[static_cast<int>(from)][static_cast<int>(to)] >> id & 1) == 0 ||
        !machine_.findings.IsNew("unbalanced", op_, flag.op))
      continue;
    machine_.findings.Report(
        "unbalanced", op_,
        fmt::format("{} uses {} itself, but that is still set; give the other use another id",
                    op_->getName().getStringRef(), FlagName(from, to, id)),
        {{flag.op->getLoc(), "it was set here"}});
  }
}

void SimCore::Begin(Route route) {
  // The DMA engine has the lane that "all pipes" would have.
  if (route.first == Pipe::kAll && !Instruction(op_).Is(Family::kAsyncCopy)) {
    Stall(DrainedAll());
    route = {Pipe::kS, Pipe::kS};
  }
  route_ = route;
  // The DMA engine is started by the scalar unit.
  clock_ = route.first == kDma                       ? Drained(Pipe::kS)
           : RunsInOrder(route.first, machine_.arch) ? Drained(route.first)
                                                     : Known(route.first);
  epoch_ = {id_.index, route.last, ++issued_[static_cast<int>(route.last)]};
  bytes_ = products_ = 0;
  uses_scratch_ = false;
}

void SimCore::End(bool on_registers) {
  double& idle = idle_at_[static_cast<int>(route_.last)];
  const double start = std::max(idle, clock_.time);
  idle = start + (on_registers ? 1 / kCyclesPerMicrosecond
                               : EstimateMicroseconds(route_.last, bytes_, products_));
  if (machine_.options.trace) machine_.timeline.Add(id_.index, route_.last, op_, start, idle);
  if (route_.first == route_.last) return;
  // The library passes a flag from the first pipe to the last, and one back at the end.
  Known(route_.last).Join(Drained(route_.first));
  Known(route_.first).Join(Drained(route_.last));
}

void SimCore::UseFlag(const FlagUse& use) {
  const int64_t id = use.id ? *use.id : Integer(use.dynamic_id);
  const auto name = [&] { return FlagName(use.from, use.to, id); };
  if (id < 0 || id >= kNumEventIds)
    machine_.findings.Stop("out-of-bounds", op_,
                           fmt::format("the id is {}, but must be 0 to {}", id, kNumEventIds - 1));
  const auto flag = flags_.find({use.from, use.to, id});
  if (use.sets) {
    if (flag == flags_.end())
      return (void)flags_.emplace(std::tuple(use.from, use.to, id), Flag{op_, Drained(use.from)});
    if (!machine_.findings.IsNew("unbalanced", op_, flag->second.op)) return;
    return machine_.findings.Report(
        "unbalanced", op_,
        fmt::format("{} is set again before anything has waited for it, so one signal is lost",
                    name()),
        {{flag->second.op->getLoc(), "it was set here"}});
  }
  if (flag == flags_.end()) {
    machine_.findings.Stop("deadlock", op_,
                           fmt::format("{} of {} waits for {}, which is not set: no set_flag has "
                                       "come since the start, or since the last wait",
                                       pto::Name(use.to), Name(), name()));
  }
  Known(use.to).Join(flag->second.clock);
  // The scalar unit issues every op, so all later ones wait with it.
  if (use.to == Pipe::kS) Stall(flag->second.clock);
  flags_.erase(flag);
}

void SimCore::CheckFlagsAtExit() {
  for (const auto& [key, flag] : flags_) {
    if (!machine_.findings.IsNew("unbalanced", flag.op)) continue;
    machine_.findings.Report(
        "unbalanced", flag.op,
        fmt::format("{} is still set when the kernel returns, and would mislead the next one",
                    std::apply(FlagName, key)));
  }
  for (const auto& [id, token] : buffer_tokens_) {
    if (token.op == nullptr || !machine_.findings.IsNew("unbalanced", token.op)) continue;
    machine_.findings.Report(
        "unbalanced", token.op,
        fmt::format("token {} is taken here, and has no rls_buf before the kernel returns", id));
  }
}

bool SimCore::Synchronize(Operation* op) {
  if (const std::optional<Pipe> pipe = BarrierOf(op)) {
    if (*pipe == Pipe::kAll) Stall(DrainedAll());
    if (*pipe != Pipe::kAll) Known(*pipe) = Drained(*pipe);
  } else if (isa<FenceOp>(op)) {
    for (const Pipe drained : {Pipe::kS, Pipe::kMte2, Pipe::kMte3, Pipe::kFix})
      Stall(Drained(drained));
  } else if (isa<GetBufOp, ReleaseBufOp>(op)) {
    const Pipe holder = PipeOf(op->getAttrOfType<ChoiceAttr>("op_type")).value_or(Pipe::kS);
    const int64_t id = op->getNumOperands() > 0
                           ? Integer(op->getOperand(0))
                           : IntegerOf(op->getAttrOfType<mlir::IntegerAttr>("buf_id"));
    Flag& token = buffer_tokens_.try_emplace(id, Flag{nullptr, Clock(id_.index)}).first->second;
    if (isa<ReleaseBufOp>(op)) {
      token = {nullptr, Drained(holder)};
      return true;
    }
    if (token.op != nullptr) {
      machine_.findings.Stop(
          "deadlock", op,
          fmt::format("{} waits for token {}, which was taken at line {} and not given back",
                      pto::Name(holder), id, LineOf(token.op)));
    }
    token.op = op;
    Known(holder).Join(token.clock);
  } else {
    return UseCoreFlag(op);
  }
  return true;
}

}  // namespace tileweave::pto
