#include "compiler/passes/core_view.h"

#include "compiler/ir/constants.h"
#include "compiler/ir/rules.h"
#include "compiler/passes/fence_notifies.h"

namespace tileweave::pto {
namespace {

int64_t MostValidOf(Value tile, Axis axis) {
  const int64_t most = MostValid(cast<TileType>(tile.getType()), axis);
  auto alloc = tile.getDefiningOp<AllocTileOp>();
  if (!alloc || llvm::any_of(tile.getUsers(), llvm::IsaPred<SetValidShapeOp>)) return most;
  return ConstantOf(axis == Axis::kRows ? alloc.getValidRow() : alloc.getValidCol()).value_or(most);
}

// A transfer takes the length of its runs from the tile, even if the window is narrower.
bool Overreaches(const Instruction& op) {
  const bool loads = op.Is(Family::kLoad);
  if (!loads && !op.Is(Family::kStore)) return false;
  auto window = op[loads ? "src" : "dst"].getDefiningOp<PartitionOp>();
  const Value tile = op[loads ? "dst" : "src"];
  const auto type = dyn_cast<TileType>(tile.getType());
  if (!window || !type || type->IsBoxed()) return false;
  const ValueRange sizes = window.getSizes().drop_back(type->IsRowMajor() ? 0 : 1);
  const int64_t run = ConstantOf(sizes.empty() ? Value() : sizes.back()).value_or(INT64_MAX);
  const Axis axis = type->IsRowMajor() ? Axis::kCols : Axis::kRows;
  return run < MostValid(type, axis) && run < MostValidOf(tile, axis);
}

}  // namespace

SyncedProgram::SyncedProgram(ModuleOp top) : functions(top), fifos(top) {
  for (const func::CallOp call : All<func::CallOp>(top)) called.insert(functions.Callee(call));
  if (!called.empty()) flags = FlagsAroundCalls(functions);
}

CallEffect SyncedProgram::EffectOf(func::CallOp call) const {
  func::FuncOp callee = functions.Callee(call);
  if (!callee.isExternal()) return effects.lookup(callee);
  return {.uses_pipes = !llvm::all_of(call.getOperandTypes(), IsScalar)};
}

CoreView::CoreView(const SyncedProgram& program, func::FuncOp function, Core core)
    : program_(program),
      function_(function),
      core_(core),
      arch_(TargetOf(function)),
      places_(program.fifos, arch_, program.called.contains(function)) {}

bool CoreView::Runs(Operation* op) const {
  if (core_ == Core::kAny) return true;
  Core core = Core::kAny;
  if (isa<CubeSectionOp, VectorSectionOp>(op)) core = CoreOf(op);
  if (const Instruction instruction(op); instruction) core = instruction.NeededCore();
  return core == Core::kAny || core == core_;
}

std::vector<Operation*> CoreView::Ops() const {
  std::vector<Operation*> ops = Descendants(function_);
  if (core_ == Core::kAny) return ops;
  std::erase_if(ops, [&](Operation* op) {
    return !Runs(op) || (CoreOf(op) != Core::kAny && CoreOf(op) != core_);
  });
  return ops;
}

void CoreView::Touch(Summary& summary, Operation* op, const MemoryUse& use,
                     ArrayRef<int> places) const {
  Access access = {0, use.first, use.last, use.writes, use.after, 0, op, use.handle};
  if (use.first == Pipe::kAll) {
    access.first = access.last = Pipe::kS;
    access.after = access.before = kAllPipes;
  }
  if (RunsInOrder(access.first, arch_)) access.after |= SetOf(access.first);
  for (const int place : places) summary.accesses.emplace_back(access).place = place;
}

// On A5 the producer writes into the consumer's memory, and one pipe of that pops and frees.
std::optional<Pipe> CoreView::PipeOfSlots(const Instruction& op) const {
  if (arch_ != Arch::kA5 || (!op.Is(Family::kFifoPop) && !op.Is(Family::kFifoFree)))
    return std::nullopt;
  const FifoEnd& end = program_.fifos.EndOf(op.op());
  if ((end.global && IsView(end.global.getType())) ||
      (EntryOf(op) && IsView(EntryOf(op).getType())))
    return std::nullopt;
  return end.core == Core::kCube ? Pipe::kMte1 : Pipe::kV;
}

Summary CoreView::Describe(const Instruction& op) {
  const Effects effects = EffectsOf(op, arch_);
  Summary summary;
  summary.ids = effects.ids;
  if (const std::optional<Pipe> pipe = PipeOfSlots(op)) {
    // Either only signals, so it follows all earlier work of that pipe, and is done at once.
    for (const int place : op.Is(Family::kFifoPop) ? places_.Of(EntryOf(op))
                                                   : places_.OfSlots(program_.fifos.EndOf(op.op())))
      summary.accesses.push_back(
          {place, *pipe, *pipe, true, SetOf(*pipe), SetOf(*pipe), op.op(), EntryOf(op)});
    return summary;
  }
  for (const MemoryUse& use : effects.uses) {
    SmallVector<int, 2> places =
        use.handle ? places_.Of(use.handle) : SmallVector<int, 2>{places_.OfVec(use.bytes)};
    for (int& place : places) {
      if (places_[place].window != nullptr && Overreaches(op)) place = places_.WithoutWindow(place);
    }
    Touch(summary, op.op(), use, places);
  }
  if (op.Is(Family::kFifoFree)) {
    // After a free the other core may overwrite the slot. On A2/A3 it never writes a tile's.
    const Value entry = EntryOf(op);
    const bool is_view = entry && IsView(entry.getType());
    if (arch_ == Arch::kA5 || is_view) {
      const Route route = op.RouteOn(arch_);
      Touch(summary, op.op(), {entry, {}, true, route.first, route.last},
            is_view ? places_.Of(entry) : places_.OfSlots(program_.fifos.EndOf(op.op())));
    }
  }
  if (op.Is(Family::kDebug) && op.RouteOn(arch_).first == Pipe::kAll)
    summary.waited.fill(kAllPipes);
  return summary;
}

Summary CoreView::Describe(func::CallOp call) {
  Summary summary;
  const CallEffect effect = program_.EffectOf(call);
  const auto scalar = [&](Value handle) {
    return MemoryUse{handle, {}, effect.stores, Pipe::kS, Pipe::kS};
  };
  if (effect.uses_pipes) {
    for (auto& ids : summary.ids) ids.fill(kAnyEventId);
    return summary;
  }
  if (effect.strays) Touch(summary, call, scalar({}), places_.AnywhereGlobal());
  for (const Value operand : call.getOperands()) {
    if (SpaceOf(operand.getType()) != Space::kUnspecified)
      Touch(summary, call, scalar(operand), places_.Of(operand));
  }
  return summary;
}

std::optional<Summary> CoreView::Describe(Operation* op) {
  if (const Instruction instruction(op); instruction) return Describe(instruction);
  if (auto call = dyn_cast<func::CallOp>(op)) return Describe(call);
  const std::optional<Pipe> barrier = BarrierOf(op);
  if (!barrier && !isa<FenceOp>(op)) return std::nullopt;
  Summary summary;
  if (barrier && barrier != Pipe::kAll) {
    summary.waited[static_cast<int>(*barrier)] = SetOf(*barrier);
  } else {
    summary.waited.fill(barrier ? kAllPipes : kFencedPipes);
  }
  return summary;
}

}  // namespace tileweave::pto
