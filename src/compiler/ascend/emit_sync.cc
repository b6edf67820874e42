// Flags, barriers and FIFOs.
#include "compiler/ascend/emitter.h"

namespace tileweave::pto {
namespace {

bool Has(const FifoEnd& end, Family family) {
  return llvm::any_of(end.uses, [&](const Instruction& use) { return use.Is(family); });
}

// On A5 the library's own count of credits lets a producer overwrite slots that are in use.
bool NeedsBound(const FifoEnd& end, Arch arch) {
  return arch == Arch::kA5 && (Has(end, Family::kFifoPush) || Has(end, Family::kFifoAlloc));
}

}  // namespace

void FunctionEmitter::EmitCoreFlag(Operation* op) {
  const bool sets = isa<SyncSetOp, SetCrossBlockOp, SetIntraBlockOp>(op);
  const StringRef pipe = op->getAttrOfType<ChoiceAttr>("pipe").text();
  const std::string id =
      op->getNumOperands() > 0
          ? Of(op->getOperand(0))
          : std::to_string(IntegerOf(op->getAttrOfType<mlir::IntegerAttr>("event_id")));
  // Mode 0 joins all blocks, 1 the vector cores of one, and 2 its cube and vector cores.
  const auto given = op->getAttrOfType<mlir::IntegerAttr>("ffts_mode");
  const int64_t mode = given                                        ? IntegerOf(given)
                       : isa<SetCrossBlockOp, WaitCrossBlockOp>(op) ? 0
                                                                    : 2;
  if (arch_ == Arch::kA5 && mode == 2)
    return Line("{}_intra_block({}, {});", sets ? "set" : "wait", pipe, id);
  if (sets) return Line("ffts_cross_core_sync({}, getFFTSMsg({}, {}));", pipe, mode, id);
  if (arch_ == Arch::kA5) return Line("wait_flag_dev({}, {});", pipe, id);
  Line("wait_flag_dev({});", id);
}

bool FunctionEmitter::EmitSync(Operation* op) {
  if (const std::optional<FlagUse> flag = FlagUseOf(op)) {
    Line("{}_flag(PIPE_{}, PIPE_{}, {});", flag->sets ? "set" : "wait", Name(flag->from),
         Name(flag->to),
         flag->id ? fmt::format("EVENT_ID{}", *flag->id)
                  : fmt::format("static_cast<event_t>({})", Of(flag->dynamic_id)));
  } else if (const std::optional<Pipe> pipe = BarrierOf(op)) {
    // The device's compiler rejects a barrier on a pipe that needs none.
    if (!RunsInOrder(*pipe, arch_)) Line("pipe_barrier(PIPE_{});", Name(*pipe));
  } else if (auto fence = dyn_cast<FenceOp>(op)) {
    if (op->getPrevNode() == nullptr || BarrierOf(op->getPrevNode()) != Pipe::kAll)
      Line("pipe_barrier(PIPE_ALL);");
    Line("dsb({});", fence.getScope().isa());
  } else if (isa<GetBufOp, ReleaseBufOp>(op)) {
    const auto literal = op->getAttrOfType<mlir::IntegerAttr>("buf_id"),
               mode = op->getAttrOfType<mlir::IntegerAttr>("mode");
    Line("{}(PIPE_{}, {}, {});", op->getName().stripDialect(),
         Name(PipeOf(op->getAttrOfType<ChoiceAttr>("op_type")).value_or(Pipe::kAll)),
         literal ? std::to_string(IntegerOf(literal)) : Of(op->getOperand(0)),
         mode ? IntegerOf(mode) : 0);
  } else if (isa<SyncSetOp, SyncWaitOp, SetCrossBlockOp, WaitCrossBlockOp, SetIntraBlockOp,
                 WaitIntraBlockOp>(op)) {
    EmitCoreFlag(op);
  } else {
    return false;
  }
  return true;
}

void FunctionEmitter::EmitFifoOpen(const FifoEnd& end) {
  const std::string name = fifo_names_[&end] = names_.Take("fifo");
  const std::string global = !end.global                    ? "nullptr"
                             : IsView(end.global.getType()) ? views_.lookup(end.global).data
                                                            : Of(end.global);
  const auto buffer = [&](Direction direction) {
    return end.buffers[direction] ? Of(end.buffers[direction]) : "0";
  };
  // On A5 a pointer alone is a leftover from A2/A3, and does not change the path.
  const bool detours = arch_ == Arch::kA5 && end.global &&
                       (IsView(end.global.getType()) || isa<GlobalFifoOp>(end.op));
  std::string type =
      fmt::format("TPipe<{}, Direction::DIR_{}{}, {}, {}, {}, {}>", end.flag_base,
                  std::array{"", "C2V", "V2C", "BOTH"}[end.dir_mask], detours ? "_GM" : "",
                  end.slot_bytes, end.slots, end.local_slots, end.no_split);
  if (NeedsBound(end, arch_)) {
    Expect(end.peer == nullptr || !Has(*end.peer, Family::kFifoPop) ||
               Has(*end.peer, Family::kFifoFree),
           end.op, "deadlock: it waits for its slots at the end, but the other core has no tfree");
    file_.helpers.insert("BoundedFifo");
    type = fmt::format("BoundedFifo<{}, {}, TileSplitAxis::TILE_{}>", type, end.slots,
                       end.no_split ? "NO_SPLIT" : "UP_DOWN");
    fifo_names_[&end] += ".pipe";
  }
  Line("{} {}({}, {}, {});", type, name, global, buffer(kToVector), buffer(kToCube));
}

void FunctionEmitter::EmitConvertingPush(const FifoEnd& end, const Instruction& push) {
  // The scale is in a register that all FIFOs share, so it is set again for each push.
  if (const Value scale = fifo_scales_.lookup({&end, push.op()->getBlock()});
      scale && isa<TileType>(scale.getType())) {
    Line("SET_QUANT_VECTOR({});", Of(scale));
  } else if (scale) {
    const auto pop = llvm::find_if(end.peer->uses,
                                   [](const Instruction& use) { return use.Is(Family::kFifoPop); });
    Line("SET_QUANT_SCALAR<{}>({});", ScalarCpp(ElementType(EntryOf(*pop).getType())), Of(scale));
  }
  Line("TPUSH<decltype({0}), decltype({1}), FixpipeParams<{2}, {3}, {4}>>({0}, {1});",
       fifo_names_[&end], Of(push["entry"]), end.epilogue.getLayout().isa(),
       end.epilogue.getQuant().isa(), end.epilogue.getRelu().isa());
}

void FunctionEmitter::EmitFifoUse(const Instruction& op) {
  const FifoEnd& end = file_.fifos.EndOf(op.op());
  if (op.Is(Family::kFifoScale)) {
    fifo_scales_[{&end, op.op()->getBlock()}] = op["value"];
    return;
  }
  const Value entry = EntryOf(op);
  // A view has its slot when it is pushed.
  if (NeedsBound(end, arch_) &&
      (op.Is(Family::kFifoAlloc) || (op.Is(Family::kFifoPush) && !IsView(entry.getType()))))
    Line("{}.BeforeClaim();", StringRef(fifo_names_[&end]).split('.').first);
  if (op.Is(Family::kFifoPush) && end.epilogue) return EmitConvertingPush(end, op);
  if (op.op()->getNumResults() > 0 && IsView(entry.getType())) {
    DefineView(entry, SlotView(entry, end.global));
  } else if (op.op()->getNumResults() > 0) {
    DeclareTile(entry, Of(op["valid_row"]), Of(op["valid_col"]));
  }
  const std::string fifo = fifo_names_[&end];
  const char* split = std::array{"NO_SPLIT", "UP_DOWN", "LEFT_RIGHT", "UP_DOWN_ODD",
                                 "LEFT_RIGHT_ODD"}[op.Integer("split")];
  if (op.Is(Family::kFifoFree) && (!entry || !IsView(entry.getType())))
    return Line("TFREE<decltype({0}), TileSplitAxis::TILE_{1}>({0});", fifo, split);
  const char* call = op.Is(Family::kFifoPush)    ? "TPUSH"
                     : op.Is(Family::kFifoPop)   ? "TPOP"
                     : op.Is(Family::kFifoAlloc) ? "TALLOC"
                                                 : "TFREE";
  Line("{0}<decltype({1}), decltype({2}), TileSplitAxis::TILE_{3}>({1}, {2}{4});", call, fifo,
       Of(entry), split,
       op["aiv_subblockid"] ? fmt::format(", static_cast<int32_t>({})", Of(op["aiv_subblockid"]))
                            : "");
}

}  // namespace tileweave::pto
