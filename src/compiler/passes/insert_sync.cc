// Describes each statement to SyncBlock, from the innermost blocks outwards.
#include "compiler/ir/constants.h"
#include "compiler/passes/fence_notifies.h"
#include "compiler/passes/passes.h"

namespace tileweave::pto {
namespace {

// What a call does, as far as its caller's sync is concerned.
struct CallEffect {
  // It uses other pipes than S, or flags, or notifies. Then the caller drains its pipes first.
  bool uses_pipes = true;
  // It leaves no work behind.
  bool drains = false;
  // Otherwise: it stores scalars; it makes pointers of its own.
  bool stores = false, strays = false;
};

struct Program {
  explicit Program(ModuleOp top) : functions(top), fifos(top) {}

  Functions functions;
  Fifos fifos;
  DenseSet<Operation*> called;
  // For each function, the ids that its callers' hand-written flags may hold while it runs.
  DenseMap<Operation*, EventIds> held;
  DenseMap<Operation*, CallEffect> effects;

  CallEffect EffectOf(func::CallOp call) const {
    func::FuncOp callee = functions.Callee(call);
    if (!callee.isExternal()) return effects.lookup(callee);
    return {.uses_pipes = !llvm::all_of(call.getOperandTypes(), IsScalar)};
  }
};

// Moves the `do` region into the first, under the condition, so that the loop has one body.
void JoinRegions(scf::WhileOp loop) {
  Block* after = loop.getAfterBody();
  if (after->without_terminator().empty()) return;
  scf::ConditionOp condition = loop.getConditionOp();
  scf::YieldOp yield = loop.getYieldOp();
  OpBuilder builder(condition);
  auto branch = builder.create<scf::IfOp>(loop.getLoc(), yield.getOperandTypes(),
                                          condition.getCondition(), true, true);
  for (const auto [argument, value] : llvm::zip(after->getArguments(), condition.getArgs()))
    argument.replaceAllUsesWith(value);
  branch.thenBlock()->getOperations().splice(branch.thenBlock()->end(), after->getOperations());
  OpBuilder::atBlockEnd(branch.elseBlock())
      .create<scf::YieldOp>(loop.getLoc(), loop.getBeforeArguments());
  condition.getArgsMutable().append(branch.getResults());
  SmallVector<Value> next;
  for (const Type type : branch.getResultTypes())
    next.push_back(after->addArgument(type, builder.getUnknownLoc()));
  OpBuilder::atBlockEnd(after).create<scf::YieldOp>(loop.getLoc(), next);

  builder.setInsertionPoint(loop);
  auto joined =
      builder.create<scf::WhileOp>(loop.getLoc(), condition.getArgs().getTypes(), loop.getInits());
  joined.getBefore().takeBody(loop.getBefore());
  joined.getAfter().takeBody(loop.getAfter());
  loop->replaceAllUsesWith(joined.getResults().take_front(loop.getNumResults()));
  loop->erase();
}

// Syncs what one kind of core runs of one function. With kAny, the function has no sections.
class CoreSynchronizer {
 public:
  CoreSynchronizer(const Program& program, func::FuncOp function, Core core,
                   const SyncOptions& options, Remarks* remarks)
      : program_(program),
        function_(function),
        core_(core),
        arch_(TargetOf(function)),
        options_(options),
        places_(program.fifos, arch_, program.called.contains(function)),
        writer_(core, remarks, places_),
        usable_(program.held.lookup(function)) {
    for (auto& row : usable_) {
      for (uint8_t& ids : row) ids = ~ids & ((1U << options.event_ids) - 1);
    }
  }

  void Run(bool has_own_work) {
    for (Operation* op : Descendants(function_)) {
      if (!Runs(op) || (core_ != Core::kAny && CoreOf(op) != Core::kAny && CoreOf(op) != core_))
        continue;
      if (options_.drain_always && Instruction(op))
        writer_.Barrier(op, Pipe::kAll, "every instruction is to wait for all before it");
      auto call = dyn_cast<func::CallOp>(op);
      if (!call || !program_.EffectOf(call).uses_pipes) continue;
      if (has_own_work)
        writer_.Barrier(op, Pipe::kAll, "the called function starts with idle pipes");
      if (!program_.EffectOf(call).drains)
        writer_.Barrier(op->getNextNode(), Pipe::kAll, "the called function may leave work behind");
    }
    FenceNotifies(
        function_, program_.called.contains(function_), [&](Operation* op) { return Runs(op); },
        writer_);
    if (!options_.drain_always) Sync(function_.front(), false);
  }

 private:
  bool Runs(Operation* op) const {
    Core core = Core::kAny;
    if (isa<CubeSectionOp, VectorSectionOp>(op)) core = CoreOf(op);
    if (const Instruction instruction(op); instruction) core = instruction.NeededCore();
    return core_ == Core::kAny || core == Core::kAny || core == core_;
  }

  void Touch(Summary& summary, Operation* op, Value handle, ArrayRef<int> places, Route route,
             bool writes) const {
    const bool drains = route.first == Pipe::kAll;
    if (drains) route = {Pipe::kS, Pipe::kS};
    for (const int place : places) {
      const auto add = [&](Pipe first, Pipe last) {
        const PipeSet after = drains ? kAllPipes : RunsInOrder(first, arch_) ? SetOf(first) : 0;
        summary.accesses.push_back(
            {place, first, last, writes, after, drains ? kAllPipes : PipeSet{0}, op, handle});
      };
      add(route.first, route.last);
    }
  }

  void DescribeFifo(Summary& summary, const Instruction& op, const Route& route) {
    const FifoEnd& end = program_.fifos.EndOf(op.op());
    const Value entry = EntryOf(op);
    // After a free the other core may overwrite the slot. On A2/A3 it never writes a tile's.
    const bool is_view = entry && IsView(entry.getType());
    if (op.Is(Family::kFifoFree) && (arch_ == Arch::kA5 || is_view)) {
      Touch(summary, op.op(), entry, is_view ? places_.Of(entry) : places_.OfSlots(end), route,
            true);
    }
  }

  Summary Describe(const Instruction& op) {
    Summary summary;
    const Route route = op.RouteOn(arch_);
    const Effects effects = EffectsOf(op, arch_);
    for (const MemoryUse& use : effects.uses) {
      const size_t first = summary.accesses.size();
      Touch(summary, op.op(), use.handle,
            use.handle ? places_.Of(use.handle) : SmallVector<int, 2>{places_.OfVec(use.bytes)},
            {use.first, use.last}, use.writes);
      for (Access& access : llvm::drop_begin(summary.accesses, first)) access.after |= use.after;
    }
    if (op.Is(Family::kFifoFree)) DescribeFifo(summary, op, route);
    summary.ids = effects.ids;
    if (op.Is(Family::kDebug) && route.first == Pipe::kAll) summary.waited.fill(kAllPipes);
    return summary;
  }

  Summary Describe(func::CallOp call) {
    Summary summary;
    const CallEffect effect = program_.EffectOf(call);
    const Route scalar = {Pipe::kS, Pipe::kS};
    if (effect.uses_pipes) {
      for (auto& ids : summary.ids) ids.fill(0xFF);
      return summary;
    }
    if (effect.strays) Touch(summary, call, {}, places_.AnywhereGlobal(), scalar, effect.stores);
    for (const Value operand : call.getOperands()) {
      if (SpaceOf(operand.getType()) != Space::kUnspecified)
        Touch(summary, call, operand, places_.Of(operand), scalar, effect.stores);
    }
    return summary;
  }

  Summary DescribeLoop(Operation* loop) {
    const std::optional<int64_t> trips = isa<scf::WhileOp>(loop) ? 2 : TripCount(loop);
    std::array<PipeSet, kNumPipes> around = {};
    Summary summary = Sync(loop->getRegion(0).front(), trips.value_or(2) > 1, &around);
    if (trips.value_or(0) == 0) summary.waited = around;
    return summary;
  }

  Summary DescribeBranch(Operation* branch) {
    // The arms of a branch that alternates with the iterations touch their places only then.
    std::optional<Periodic> condition =
        isa<scf::IfOp>(branch) ? places_.indices().PeriodicOf(branch->getOperand(0)) : std::nullopt;
    const int period = condition && condition->loop ? condition->values.size() : 0;
    Summary summary;
    summary.waited.fill(kAllPipes);
    for (Region& region : branch->getRegions()) {
      const Summary arm = region.empty() ? Summary() : Sync(region.front(), false);
      for (const Access& access : arm.accesses) {
        if (period < 2 || places_[access.place].phase.scope != nullptr) {
          summary.accesses.push_back(access);
          continue;
        }
        for (int k = 0; k < period && condition; ++k) {
          if (condition->values[k] == region.getRegionNumber()) continue;
          summary.accesses.emplace_back(access).place =
              places_.WithPhase(access.place, {condition->loop.getBody(), period, k});
        }
      }
      for (int from = 0; from < kNumPipes; ++from) {
        summary.waited[from] &= arm.waited[from];
        for (int to = 0; to < kNumPipes; ++to) summary.ids[from][to] |= arm.ids[from][to];
      }
    }
    return summary;
  }

  std::optional<Summary> Describe(Operation* op) {
    if (!Runs(op)) return std::nullopt;
    if (const Instruction instruction(op); instruction) return Describe(instruction);
    if (auto call = dyn_cast<func::CallOp>(op)) return Describe(call);
    if (isa<scf::ForOp, scf::WhileOp>(op)) return DescribeLoop(op);
    if (op->getNumRegions() > 0) return DescribeBranch(op);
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

  // `around` receives what the flags around a loop order, even if it never runs.
  Summary Sync(Block& block, bool repeats, std::array<PipeSet, kNumPipes>* around = nullptr) {
    std::vector<Statement> statements;
    for (Operation* op : llvm::to_vector(llvm::make_pointer_range(block))) {
      Operation *previous = op->getPrevNode(), *next = op->getNextNode();
      std::optional<Summary> summary = Describe(op);
      if (!summary) continue;
      statements.push_back({previous != nullptr ? previous->getNextNode() : &block.front(),
                            next != nullptr ? next->getPrevNode() : &block.back(),
                            std::move(*summary)});
    }
    BlockSync sync = SyncBlock(&block, statements, repeats, usable_, places_);
    writer_.Write(&block, statements, sync.edges);
    for (const Edge& edge : sync.edges) {
      if (around != nullptr && edge.distance > 0)
        (*around)[static_cast<int>(edge.to)] |= SetOf(edge.from);
    }
    return std::move(sync.summary);
  }

  const Program& program_;
  func::FuncOp function_;
  Core core_;
  Arch arch_;
  const SyncOptions& options_;
  Places places_;
  SyncWriter writer_;
  EventIds usable_;
};

void DrainAtExit(func::FuncOp function, bool has_callers, const SyncWriter& writer) {
  Operation* exit = function.front().getTerminator();
  const auto hint = function->getAttrOfType<mlir::StringAttr>("pto.auto_sync_tail_hint");
  if (hint && hint == "mte3-to-s-event0" && !has_callers)
    return writer.FlagPair(exit, Pipe::kMte3, Pipe::kS,
                           "the stores finish before the kernel returns");
  if (hint && hint != "barrier-all" && hint != "default" && hint != "mte3-to-s-event0") {
    mlir::emitWarning(function.getLoc())
        << "pto.auto_sync_tail_hint is " << hint << ", which is unknown, so all pipes are drained";
  }
  if (exit->getPrevNode() == nullptr || BarrierOf(exit->getPrevNode()) != Pipe::kAll)
    writer.Barrier(exit, Pipe::kAll, "all work finishes before the function returns");
}

CallEffect SyncFunction(const Program& program, func::FuncOp function, const SyncOptions& options,
                        Remarks* remarks) {
  const Arch arch = TargetOf(function);
  const std::vector<Operation*> ops = Descendants(function);
  CallEffect effect = {.uses_pipes = false, .drains = true};
  bool has_sections = false, has_own_work = false;
  for (Operation* op : ops) {
    Expect(!isa<AssignOp>(op), op,
           "sync cannot be inserted for tiles that move; write the flags by hand");
  }
  for (Operation* op : ops) {
    if (FlagUseOf(op)) {
      if (options.explain)
        mlir::emitRemark(op->getLoc())
            << "@" << function.getSymName() << " has flags of its own, so it is left as it is";
      return {};
    }
    if (const Instruction instruction(op); instruction) {
      has_own_work |= !instruction.Is(Family::kIdentity);
      effect.stores |= instruction.Is(Family::kScalarStore);
      effect.uses_pipes |=
          !instruction.Is(Family::kIdentity) && !instruction.Is(Family::kScalarLoad) &&
          !instruction.Is(Family::kScalarStore) &&
          (instruction.RouteOn(arch).first != Pipe::kS || !instruction.Is(Family::kDebug));
    } else if (auto call = dyn_cast<func::CallOp>(op)) {
      const CallEffect inner = program.EffectOf(call);
      effect = {effect.uses_pipes || inner.uses_pipes, true, effect.stores || inner.stores,
                effect.strays || inner.strays};
      has_own_work |= !inner.uses_pipes;
    }
    effect.strays |= isa<IntToPtrOp, CastPtrOp>(op);
    effect.uses_pipes |= isa<AllocTileOp, AllocMultiTileOp>(op);
    has_sections |= isa<CubeSectionOp, VectorSectionOp>(op) && CoreOf(function) == Core::kAny;
  }
  const bool has_callers = program.called.contains(function);
  if (!effect.uses_pipes && (has_callers || function.isPrivate())) return effect;
  for (Operation* op : llvm::reverse(ops)) {
    if (auto loop = dyn_cast<scf::WhileOp>(op)) JoinRegions(loop);
  }
  if (has_sections)
    CoreSynchronizer(program, function, Core::kCube, options, remarks).Run(has_own_work);
  CoreSynchronizer(program, function, has_sections ? Core::kVector : Core::kAny, options, remarks)
      .Run(has_own_work);
  const Places no_places(program.fifos, arch, false);
  DrainAtExit(function, has_callers, SyncWriter(Core::kAny, remarks, no_places));
  return effect;
}

void RecordCalls(Program& program, func::FuncOp caller) {
  EventIds held = program.held.lookup(caller);
  for (Operation* op : Descendants(caller)) {
    if (const auto flag = FlagUseOf(op))
      held[static_cast<int>(flag->from)][static_cast<int>(flag->to)] |=
          flag->id ? 1U << *flag->id : 0xFF;
  }
  for (const func::CallOp call : All<func::CallOp>(caller)) {
    const func::FuncOp callee = program.functions.Callee(call);
    program.called.insert(callee);
    EventIds& inherited = program.held[callee];
    for (int from = 0; from < kNumPipes; ++from)
      std::ranges::transform(held[from], inherited[from], inherited[from].begin(), std::bit_or());
  }
}

}  // namespace

void InsertSync(ModuleOp top, const SyncOptions& options) {
  Program program(top);
  const std::vector<func::FuncOp> order = program.functions.CalleesFirst();
  for (const func::FuncOp function : llvm::reverse(order)) RecordCalls(program, function);
  Remarks remarks;
  for (const func::FuncOp function : order) {
    const CallEffect effect =
        SyncFunction(program, function, options, options.explain ? &remarks : nullptr);
    program.effects[function] = effect;
  }
  for (const auto& [line, remark] : remarks) mlir::emitRemark(remark.first, remark.second);
}

}  // namespace tileweave::pto
