#include "compiler/ir/effects.h"

namespace tileweave::pto {
namespace {

bool IsWritten(const Instruction& op, Value operand) {
  return operand.getDefiningOp() == op.op() ||
         llvm::any_of(op.spec().slots, [&](const SlotSpec& slot) {
           return slot.role != Role::kRead && op[slot.name] == operand;
         });
}

}  // namespace

void AddEffects(const Instruction& op, const Claim& claim, Route route, Effects& effects) {
  const Fact& fact = *claim.fact;
  if (claim.Is(FactKind::kEvents)) {
    for (const StringRef pair : Words(fact.detail)) {
      const Route flag = RouteNamed(pair);
      for (int64_t id = std::max<int64_t>(claim.bound.least, 0);
           id <= claim.bound.most && id < kNumEventIds; ++id)
        effects.ids[static_cast<int>(flag.first)][static_cast<int>(flag.last)] |= 1 << id;
    }
  } else if (claim.Is(FactKind::kTouches)) {
    const auto pipes = Words(fact.detail);
    const Route own = RouteNamed(pipes[0]);
    PipeSet after = 0;
    for (const StringRef pipe : llvm::drop_begin(pipes)) after |= SetOf(RouteNamed(pipe).first);
    for (const Value handle : Subjects(op, fact))
      effects.uses.push_back({handle, {}, IsWritten(op, handle), own.first, own.last, after});
  } else if (claim.Is(FactKind::kBorrows)) {
    effects.uses.push_back({{},
                            {claim.rows.least, claim.rows.least + claim.cols.most},
                            true,
                            route.first,
                            route.last});
  }
}

bool RunsOnDma(const Instruction& op, Arch arch) {
  return op.Is(Family::kAsyncCopy) &&
         (arch != Arch::kA5 || op.op()->getName().stripDialect() != "comm.tput_async");
}

Value SessionScratch(const Instruction& op) {
  if (!op.Is(Family::kAsyncCopy) && !op.Is(Family::kAsyncWait)) return {};
  const Instruction maker(op["session"].getDefiningOp());
  return maker ? maker["scratch"] : Value();
}

Effects EffectsOf(const Instruction& op, Arch arch) {
  using enum FactKind;
  const Route route = op.RouteOn(arch);
  const Claims claims =
      ClaimsOf(op, arch, {kEvents, kTouches, kBorrows, kScratch, kSpoils, kOverruns});
  Effects effects;
  for (const auto [i, slot] : llvm::enumerate(op.spec().slots)) {
    if (slot.role == Role::kValue || slot.role == Role::kBind) continue;
    const bool ignored = slot.name == "tmp" && slot.accepts == Accepts::kTile &&
                         llvm::none_of(claims, [](const Claim& c) { return c.Is(kScratch); });
    const bool writes = slot.role != Role::kRead || llvm::any_of(claims, [&](const Claim& claim) {
                          return (claim.Is(kSpoils) || claim.Is(kOverruns)) &&
                                 llvm::is_contained(Words(claim.fact->slots), StringRef(slot.name));
                        });
    for (const Value handle : op.Slot(i)) {
      if (!ignored && !IsScalar(handle.getType()))
        effects.uses.push_back({handle, {}, writes, route.first, route.last});
    }
  }
  if ((op.Is(Family::kFifoPop) || op.Is(Family::kFifoAlloc)) && op.op()->getNumResults() > 0)
    effects.uses.push_back({op.op()->getResult(0), {}, true, route.first, route.last});
  if (const Value scratch = SessionScratch(op))
    effects.uses.push_back({scratch, {}, true, route.first, route.last});
  for (const Claim& claim : claims) AddEffects(op, claim, route, effects);
  return effects;
}

}  // namespace tileweave::pto
