// Describes each statement to SyncBlock, from the innermost blocks outwards.
#include "compiler/ir/constants.h"
#include "compiler/ir/distinct.h"
#include "compiler/passes/await_copies.h"
#include "compiler/passes/fence_notifies.h"
#include "compiler/passes/own_sync.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/refresh_scalars.h"

namespace tileweave::pto {
namespace {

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

// Whether the nearest op that does any work, from `op` on in one direction, drains all pipes.
bool MeetsDrain(Operation* op, bool forwards, const CoreView& core) {
  for (; op != nullptr; op = forwards ? op->getNextNode() : op->getPrevNode()) {
    if (!core.Runs(op)) continue;
    if (BarrierOf(op) == Pipe::kAll) return true;
    if (Instruction(op) || isa<func::CallOp>(op)) return false;
    if (op->getNumRegions() == 0) continue;
    if (!isa<CubeSectionOp, VectorSectionOp>(op)) return false;
    Block& section = op->getRegion(0).front();
    if (llvm::all_of(section, [](Operation& inner) { return FlagUseOf(&inner); })) continue;
    return MeetsDrain(forwards ? &section.front() : &section.back(), forwards, core);
  }
  return false;
}

// The drains and fences that do not depend on which bytes are touched.
void InsertDrains(CoreView& core, const SyncWriter& writer, bool has_own_work, bool always) {
  const SyncedProgram& program = core.program();
  for (Operation* op : core.Ops()) {
    if (always && Instruction(op) && !MeetsDrain(op->getPrevNode(), false, core))
      writer.Barrier(op, Pipe::kAll, "every instruction is to wait for all before it");
    auto call = dyn_cast<func::CallOp>(op);
    if (!call || !program.EffectOf(call).uses_pipes) continue;
    if (has_own_work && !MeetsDrain(op->getPrevNode(), false, core))
      writer.Barrier(op, Pipe::kAll, "the called function starts with idle pipes");
    if (program.functions.Callee(call).isExternal() && !MeetsDrain(op->getNextNode(), true, core))
      writer.Barrier(op->getNextNode(), Pipe::kAll, "the called function may leave work behind");
  }
  FenceNotifies(
      core.function(), program.called.contains(core.function()),
      [&](Operation* op) { return core.Runs(op); }, writer);
}

// Orders what one kind of core runs of one function. `open` may be null, for all hazards.
class CoreSynchronizer {
 public:
  CoreSynchronizer(CoreView& core, const SyncWriter& writer, const OpenHazards* open)
      : core_(core), places_(core.places()), writer_(writer), open_(open) {}

  void Run(int event_ids) {
    const SyncedProgram& program = core_.program();
    FlagSet taken = program.flags.lookup(core_.function()).entry;
    for (Operation* op : core_.Ops()) {
      if (const std::optional<FlagUse> use = FlagUseOf(op))
        taken |= FlagsOf(use->from, use->to, PossibleIds(*use, places_.indices()));
      if (auto call = dyn_cast<func::CallOp>(op))
        taken |= program.flags.lookup(program.functions.Callee(call)).exit;
    }
    // The library keeps id 7 between V and S.
    taken |= FlagsOf(Pipe::kV, Pipe::kS, 0x80) | FlagsOf(Pipe::kS, Pipe::kV, 0x80);
    for (auto& row : usable_) {
      for (uint8_t& ids : row) {
        ids = (~taken & FlagSet((1U << event_ids) - 1)).to_ulong();
        taken >>= kNumEventIds;
      }
    }
    Sync(core_.function().front(), false);
  }

 private:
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
    if (!core_.Runs(op)) return std::nullopt;
    if (isa<scf::ForOp, scf::WhileOp>(op)) return DescribeLoop(op);
    if (op->getNumRegions() > 0) return DescribeBranch(op);
    if (open_ == nullptr) return core_.Describe(op);
    std::optional<Summary> summary = FlagUseOf(op) ? Summary() : core_.Describe(op);
    if (summary && !open_->ops.contains(op)) summary->accesses.clear();
    return summary;
  }

  // A hazard may be ordered by a new flag and an own one together.
  void PairOwnFlags(std::vector<Statement>& statements) const {
    std::map<std::tuple<Pipe, Pipe, std::optional<int>>, int> sets;
    for (int i = 1; i <= std::ssize(statements); ++i) {
      Statement& statement = statements[i - 1];
      const std::optional<FlagUse> use =
          statement.first == statement.last ? FlagUseOf(statement.first) : std::nullopt;
      if (!use || !use->id || open_->repeated_sets.contains(statement.first)) continue;
      int& set = sets[{use->from, use->to, use->id}];
      if (use->sets) set = i;
      if (!use->sets && set > 0) statement.own_flag = Edge{use->from, use->to, set, i};
    }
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
    if (open_ != nullptr) PairOwnFlags(statements);
    BlockSync sync = SyncBlock(&block, statements, repeats, usable_, open_, places_);
    writer_.Write(&block, statements, sync.edges);
    for (const Edge& edge : sync.edges) {
      if (around != nullptr && edge.distance > 0)
        (*around)[static_cast<int>(edge.to)] |= SetOf(edge.from);
    }
    return std::move(sync.summary);
  }

  CoreView& core_;
  Places& places_;
  const SyncWriter& writer_;
  const OpenHazards* open_;
  EventIds usable_ = {};
};

void DrainAtExit(CoreView& core, bool has_flags, Remarks* remarks) {
  func::FuncOp function = core.function();
  const SyncWriter writer(Core::kAny, remarks, core.places());
  Operation *exit = function.front().getTerminator(), *last = exit->getPrevNode();
  const auto hint = function->getAttrOfType<mlir::StringAttr>("pto.auto_sync_tail_hint");
  if (hint && hint == "mte3-to-s-event0" && !core.program().called.contains(function)) {
    const std::optional<FlagUse> use = last != nullptr ? FlagUseOf(last) : std::nullopt;
    if (use && !use->sets && use->from == Pipe::kMte3 && use->to == Pipe::kS) return;
    if (!has_flags) {
      return writer.FlagPair(exit, Pipe::kMte3, Pipe::kS,
                             "the stores finish before the kernel returns");
    }
  }
  if (hint && hint != "barrier-all" && hint != "default" && hint != "mte3-to-s-event0") {
    mlir::emitWarning(function.getLoc())
        << "pto.auto_sync_tail_hint is " << hint << ", which is unknown, so all pipes are drained";
  }
  if (last == nullptr || BarrierOf(last) != Pipe::kAll)
    writer.Barrier(exit, Pipe::kAll, "all work finishes before the function returns");
}

struct Contents {
  CallEffect effect = {.uses_pipes = false};
  // Tokens count as flags.
  bool has_flags = false, has_own_work = false, has_scalars = false;
  SmallVector<Core, 2> cores = {Core::kAny};
};

Contents Survey(const SyncedProgram& program, func::FuncOp function, ArrayRef<Operation*> ops) {
  const Arch arch = TargetOf(function);
  Contents contents;
  CallEffect& effect = contents.effect;
  for (Operation* op : ops) {
    if (const Instruction instruction(op); instruction) {
      contents.has_own_work |= !instruction.Is(Family::kIdentity);
      effect.stores |= instruction.Is(Family::kScalarStore);
      effect.uses_pipes |=
          !instruction.Is(Family::kIdentity) && !instruction.Is(Family::kScalarLoad) &&
          !instruction.Is(Family::kScalarStore) &&
          (!instruction.Is(Family::kDebug) || instruction.RouteOn(arch).first != Pipe::kS);
    } else if (auto call = dyn_cast<func::CallOp>(op)) {
      const CallEffect inner = program.EffectOf(call);
      effect = {effect.uses_pipes || inner.uses_pipes, effect.stores || inner.stores,
                effect.strays || inner.strays};
      contents.has_own_work |= !inner.uses_pipes;
    }
    contents.has_scalars |= isa<LoadScalarOp, StoreScalarOp>(op);
    contents.has_flags |= FlagUseOf(op) || isa<GetBufOp, ReleaseBufOp>(op);
    effect.strays |= isa<IntToPtrOp, CastPtrOp>(op);
    effect.uses_pipes |= contents.has_flags || isa<AllocTileOp, AllocMultiTileOp>(op);
    if (isa<CubeSectionOp, VectorSectionOp>(op) && CoreOf(function) == Core::kAny)
      contents.cores = {Core::kCube, Core::kVector};
  }
  return contents;
}

CallEffect SyncFunction(const SyncedProgram& program, func::FuncOp function,
                        const SyncOptions& options, Remarks* remarks) {
  const std::vector<Operation*> ops = Descendants(function);
  Contents contents = Survey(program, function, ops);
  for (const Core kind : contents.has_scalars ? contents.cores : decltype(contents.cores)()) {
    CoreView core(program, function, kind);
    RefreshScalars(core, SyncWriter(kind, remarks, core.places()));
  }
  if (!contents.effect.uses_pipes && (program.called.contains(function) || function.isPrivate()))
    return contents.effect;
  SmallVector<std::optional<OpenHazards>, 2> open;
  for (const Core kind : contents.cores) {
    CoreView core(program, function, kind);
    AwaitCopies(core);
    InsertDrains(core, SyncWriter(kind, remarks, core.places()), contents.has_own_work,
                 options.drain_always);
    if (!contents.has_flags) {
      open.emplace_back();
      continue;
    }
    // A launch ends only when all pipes are idle, but a caller goes on at once.
    const bool has_caller = !IsEntry(function) || program.called.contains(function);
    open.push_back(
        FindOpenHazards(core, has_caller && !MeetsDrain(&function.front().back(), false, core)));
  }
  const auto is_ordered = [](const auto& hazards) { return hazards && hazards->pairs.empty(); };
  if (!options.drain_always && llvm::all_of(open, is_ordered)) {
    if (options.explain) {
      mlir::emitRemark(function.getLoc())
          << "the flags of @" << function.getSymName() << " order all of its accesses";
    }
    if (llvm::any_of(open, [](const auto& hazards) { return hazards && hazards->leaves_work; })) {
      CoreView core(program, function, Core::kAny);
      DrainAtExit(core, true, remarks);
    }
    return contents.effect;
  }
  for (Operation* op : llvm::reverse(ops)) {
    if (auto loop = dyn_cast<scf::WhileOp>(op)) JoinRegions(loop);
  }
  for (const auto [kind, hazards] : llvm::zip(contents.cores, open)) {
    CoreView core(program, function, kind);
    if (!options.drain_always) {
      CoreSynchronizer(core, SyncWriter(kind, remarks, core.places()),
                       hazards ? &*hazards : nullptr)
          .Run(options.event_ids);
    }
    if (kind == contents.cores.back()) DrainAtExit(core, contents.has_flags, remarks);
  }
  return contents.effect;
}

}  // namespace

void DeclareArgumentsDistinct(ModuleOp top) {
  const Functions functions(top);
  DenseSet<Operation*> called;
  for (const func::CallOp call : All<func::CallOp>(top)) called.insert(functions.Callee(call));
  for (func::FuncOp function : functions.all()) {
    if (function.isExternal() || called.contains(function)) continue;
    for (const BlockArgument argument : function.getArguments()) {
      if (SpaceOf(argument.getType()) == Space::kGlobal)
        function.setArgAttr(argument.getArgNumber(), kDistinctAttr,
                            mlir::UnitAttr::get(top.getContext()));
    }
  }
}

void InsertSync(ModuleOp top, const SyncOptions& options) {
  SyncedProgram program(top);
  Remarks remarks;
  for (const func::FuncOp function : program.functions.CalleesFirst()) {
    const CallEffect effect =
        SyncFunction(program, function, options, options.explain ? &remarks : nullptr);
    program.effects[function] = effect;
  }
  for (const auto& [line, remark] : remarks) mlir::emitRemark(remark.first, remark.second);
}

}  // namespace tileweave::pto
