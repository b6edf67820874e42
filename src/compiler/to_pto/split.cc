#include "compiler/to_pto/split.h"

#include "compiler/ir/instruction.h"
#include "mlir/IR/IRMapping.h"

namespace tileweave::to_pto {
namespace {

using pto::Core;

// Each FIFO takes two of the 16 flags between cores. Meetings take the last two.
constexpr size_t kMaxFifos = 8;
constexpr int kArrivalFlag = 14, kReleaseFlag = 15;

Core CoreOfMemory(Value value) { return pto::Owner(pto::SpaceOf(value.getType())); }

// Drops what has no effect, and that nothing uses. Constants stay while more code may come.
void Sweep(Operation* root, bool is_last) {
  for (const std::vector<Operation*> ops = Descendants(root); Operation * op : llvm::reverse(ops)) {
    if (!is_last && isa<mlir::arith::ConstantOp>(op)) continue;
    if (op->use_empty() &&
        (mlir::isOpTriviallyDead(op) || pto::Instruction(op).Is(pto::Family::kIdentity) ||
         isa<pto::AllocTileOp, pto::AllocMultiTileOp, pto::LoadScalarOp>(op)))
      op->erase();
  }
}

// The statement after which a tile that has crossed is no longer needed.
Operation* LastUser(Operation* crossing) {
  Operation* last = crossing;
  SmallVector<Value> names = {crossing->getOperand(1)};
  while (!names.empty()) {
    for (Operation* user : names.pop_back_val().getUsers()) {
      Operation* statement = crossing->getBlock()->findAncestorOpInBlock(*user);
      if (last->isBeforeInBlock(statement)) last = statement;
      if (user->getNumResults() == 1 && isa<TileType>(user->getResult(0).getType()))
        names.push_back(user->getResult(0));
    }
  }
  return last;
}

class Splitter {
 public:
  Splitter(Instructions& code, const SplitHints& hints)
      : code_(code), hints_(hints), meetings_(ArrangeMeetings(code, hints)) {}

  void Run() {
    Block& body = code_.function().front();
    ChooseFifos();
    // Constants stay where both cores see them.
    const auto statements = llvm::to_vector(
        llvm::make_filter_range(llvm::make_pointer_range(body.without_terminator()),
                                [](Operation* op) { return !isa<mlir::arith::ConstantOp>(op); }));
    for (const Core core : {Core::kCube, Core::kVector}) {
      code_.MoveBefore(body.getTerminator());
      for (Fifo& fifo : fifos_) {
        if (!code_.is_a5() && !fifo.detour) fifo.detour = code_.Workspace("fifo", fifo.bytes);
      }
      Operation* section =
          code_.Make(fmt::format("pto.section.{}", pto::Name(core)), {}, {}, {}, 1);
      code_.builder().createBlock(&section->getRegion(0));
      OpenFifos(core);
      const bool has_both =
          hints_.is_halved || (!code_.is_a5() && (!fifos_.empty() || meetings_.any));
      const Value is_first = core == Core::kVector && !hints_.is_halved
                                 ? code_.Identity("get_subblock_idx").Is("eq", 0)
                                 : Value();
      mlir::IRMapping copies;
      const auto copy = [&] {
        for (Operation* op : statements) code_.builder().clone(*op, copies);
      };
      is_first && !has_both ? code_.If(is_first, copy) : copy();
      for (Operation* op : llvm::reverse(ops_)) {
        if (Operation* own = copies.lookupOrNull(op))
          Specialise(op, own, core, has_both ? is_first : Value());
      }
    }
    for (Operation* op : llvm::reverse(statements)) op->erase();
  }

 private:
  struct Fifo {
    Core consumer;
    bool is_split;
    int64_t bytes = 0;
    // The position from which its one slot is free.
    size_t free_from = 0;
    // On A2/A3, its slot in global memory.
    Value detour = nullptr;
  };

  // Each crossing gets its own, or if there are too many, shares one that is free.
  void ChooseFifos() {
    const size_t most = kMaxFifos - (meetings_.any ? 1 : 0);
    const bool shares = static_cast<size_t>(llvm::count_if(ops_, IsCrossing)) > most;
    for (const auto [position, op] : llvm::enumerate(ops_)) {
      if (!IsCrossing(op)) continue;
      const TileType from = TypeOf(op->getOperand(0)), to = TypeOf(op->getOperand(1));
      const Fifo wanted = {pto::Owner(to->space), hints_.is_halved && (from->rows == 2 * to->rows ||
                                                                       to->rows == 2 * from->rows)};
      auto* fifo = llvm::find_if(fifos_, [&, now = position](const Fifo& each) {
        return shares && each.consumer == wanted.consumer && each.is_split == wanted.is_split &&
               each.free_from <= now;
      });
      if (fifo == fifos_.end()) fifo = &fifos_.emplace_back(wanted);
      if (fifos_.size() > most)
        RefuseAt(op->getLoc(),
                 fmt::format("more than {} tiles that have passed between the cube and the vector "
                             "core are needed at once. Use each before the next is made",
                             most));
      Operation* last = LastUser(op);
      fifo->bytes = std::max(fifo->bytes,
                             std::max(from->rows, to->rows) * to->cols * Bytes(pto::ElementOf(to)));
      fifo->free_from = llvm::find(ops_, last) - ops_.begin() + Descendants(last).size() + 1;
      fifo_of_[op] = fifo - fifos_.begin();
    }
  }

  void OpenFifos(Core core) {
    OpBuilder& b = code_.builder();
    for (const auto [id, fifo] : llvm::enumerate(fifos_)) {
      const bool to_vector = fifo.consumer == Core::kVector;
      const Attribute name = b.getStringAttr(fmt::format("fifo{}", id));
      const Value buffer =
          core == fifo.consumer
              ? code_.Op("pto.reserve_buffer", {}, b.getI32Type(),
                         {{"name", name},
                          {"size", b.getI64IntegerAttr(fifo.bytes)},
                          {"location", code_.Choice("address_space", to_vector ? "vec" : "mat")},
                          {"autoAlloc", b.getBoolAttr(true)}})
              : code_.Op("pto.import_reserved_buffer", {}, b.getI32Type(),
                         {{"name", name},
                          {"peer_func", mlir::FlatSymbolRefAttr::get(code_.function())}});
      code_.Emit(core == Core::kCube ? "aic_initialize_pipe" : "aiv_initialize_pipe", {}, {},
                 {{to_vector ? "c2v_consumer_buf" : "v2c_consumer_buf", buffer},
                  {"gm_slot_buffer", fifo.detour}},
                 {},
                 {{"id", b.getI64IntegerAttr(id)},
                  {"dir_mask", b.getI64IntegerAttr(to_vector ? 1 : 2)},
                  {"slot_size", b.getI64IntegerAttr(fifo.bytes)},
                  {"slot_num", b.getI64IntegerAttr(1)},
                  {"nosplit", b.getBoolAttr(!fifo.is_split)}});
    }
  }

  void Cross(Operation* move, size_t id, Core core) {
    OpBuilder& b = code_.builder();
    const Fifo& fifo = fifos_[id];
    const SmallVector<std::pair<StringRef, Attribute>> options = {
        {"id", b.getI64IntegerAttr(id)}, {"split", b.getI64IntegerAttr(fifo.is_split ? 1 : 0)}};
    const char* other = core == Core::kVector ? "aic" : "aiv";
    Value tile = move->getOperand(0);
    auto target = move->getOperand(1).getDefiningOp<pto::AllocTileOp>();
    if (core == fifo.consumer) {
      Operation* last = LastUser(move);
      Operation* pop =
          code_.Emit(fmt::format("tpop_from_{}", other), {}, {},
                     {{"valid_row", target.getValidRow()}, {"valid_col", target.getValidCol()}},
                     target.getType(), options);
      pop->setLoc(target.getLoc());
      target->replaceAllUsesWith(pop);
      code_.MoveBefore(last->getNextNode());
      code_.Emit(fmt::format("tfree_from_{}", other), {}, {}, {}, {}, options);
      return;
    }
    if (core == Core::kVector && code_.is_a5()) {
      // It is written straight into the cube core's memory, so it must be in boxes already.
      const TileType boxed = Changed(target.getType(), [&](pto::TileFormat& format) {
        format.space = Space::kVec;
        if (fifo.is_split) format.valid_rows = format.rows /= 2;
        if (fifo.is_split && format.valid_cols == pto::kDynamic) format.valid_rows = pto::kDynamic;
      });
      tile = code_.Moved(tile, boxed,
                         {fifo.is_split ? Value(code_.Index(boxed->rows)) : target.getValidRow(),
                          target.getValidCol()});
    }
    code_.Emit(fmt::format("tpush_to_{}", other), tile, {}, {}, {}, options);
  }

  // Each vector core tells the cube core that it has arrived, and then waits for its answer.
  void Meet(Operation* barrier, Core core) {
    barrier->removeAttr(kMeetsAttr);
    code_.MoveBefore(barrier->getNextNode());
    const auto flag = [&](StringRef name, pto::Pipe pipe, int id) {
      code_.Make(name, {}, {},
                 {{"pipe", pto::PipeAttr(barrier->getContext(), pipe)},
                  {"event_id", code_.builder().getI64IntegerAttr(id)}});
    };
    if (core == Core::kVector) flag("pto.sync.set", pto::Pipe::kMte3, kArrivalFlag);
    flag("pto.sync.wait", pto::Pipe::kS, core == Core::kVector ? kReleaseFlag : kArrivalFlag);
    if (core == Core::kCube) flag("pto.sync.set", pto::Pipe::kFix, kReleaseFlag);
  }

  // With `is_first`, both vector cores run, and only the first has effects.
  void Specialise(Operation* original, Operation* op, Core core, Value is_first) {
    code_.MoveBefore(op);
    const Core owner = CoreFor(original, hints_);
    if (fifo_of_.contains(original)) {
      Cross(op, fifo_of_[original], core);
      op->erase();
    } else if ((owner != Core::kAny && owner != core) ||
               (core == Core::kCube && meetings_.not_for_cube.contains(original))) {
      // Only loops and branches may still carry its results, to no use.
      for (Value result : op->getResults()) {
        if (!result.use_empty()) result.replaceAllUsesWith(code_.Constant(result.getType(), 0));
      }
      op->erase();
    } else if (op->hasAttr(kMeetsAttr)) {
      Meet(op, core);
    } else if (is_first && (WritesGlobal(op) || isa<pto::PrintOp, pto::TPrintOp>(op) ||
                            pto::Instruction(op).Is(pto::Family::kNotify))) {
      code_.If(is_first, [&] { code_.builder().clone(*op); });
      op->erase();
    }
  }

  Instructions& code_;
  const SplitHints& hints_;
  Meetings meetings_;
  std::vector<Operation*> ops_ = Descendants(code_.function());
  SmallVector<Fifo> fifos_;
  DenseMap<Operation*, size_t> fifo_of_;
};

}  // namespace

bool IsCrossing(Operation* op) {
  return op->getName().getStringRef() == "pto.tmov" &&
         CoreOfMemory(op->getOperand(0)) != CoreOfMemory(op->getOperand(1));
}

Core CoreFor(Operation* op, const SplitHints& hints) {
  if (const auto found = hints.announcements.find(op); found != hints.announcements.end())
    return CoreFor(found->second.front(), hints);
  if (isa<pto::PrintOp>(op) || pto::Instruction(op).Is(pto::Family::kNotify)) return Core::kVector;
  for (const ValueRange values : {ValueRange(op->getOperands()), ValueRange(op->getResults())}) {
    for (const Value value : values) {
      if (CoreOfMemory(value) != Core::kAny) return CoreOfMemory(value);
    }
  }
  return Core::kAny;
}

void PlaceOnCores(Instructions& code, const SplitHints& hints) {
  FuncOp function = code.function();
  Sweep(function, code.roomy());
  if (code.roomy()) return;
  const std::vector<Operation*> ops = Descendants(function);
  const auto uses = [&](Core core) {
    return llvm::any_of(ops, [&](Operation* op) { return CoreFor(op, hints) == core; });
  };
  if (uses(Core::kCube) && uses(Core::kVector)) {
    Splitter(code, hints).Run();
  } else {
    function->setAttr("pto.kernel_kind",
                      code.Choice("kernel_kind", uses(Core::kCube) ? "cube" : "vector"));
  }
  Sweep(function, true);
}

}  // namespace tileweave::to_pto
