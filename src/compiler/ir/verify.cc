#include "compiler/ir/verify.h"

#include "compiler/ir/constants.h"
#include "compiler/ir/program.h"
#include "compiler/ir/room.h"
#include "compiler/ir/rules.h"

namespace tileweave::pto {
namespace {

constexpr int kMaxErrors = 20;

// Hints for another compiler's passes, which files in the wild carry.
constexpr StringRef kIgnoredAttrs[] = {"operandSegmentSizes", "candidates", "src1Col", "src0eqdst",
                                       "highPrecision"};

void VerifyAttrNames(const Instruction& op) {
  for (const mlir::NamedAttribute attr : op.op()->getDiscardableAttrs()) {
    const StringRef name = attr.getName();
    if (name.contains('.') || llvm::is_contained(kIgnoredAttrs, name)) continue;
    SmallVector<std::string_view> known;
    for (const OptionSpec& option : op.spec().options) known.push_back(option.name);
    Refuse(op.op(), "it has no attribute '{}'{}{}", name, known.empty() ? "" : "; it takes ",
           fmt::join(known, ", "));
  }
}

void VerifySlots(const Instruction& op, Arch arch) {
  const StringRef types = arch == Arch::kA5 ? op.spec().a5_types : op.spec().a3_types;
  Expect(!types.empty(), op.op(), "{} does not have this op", Name(arch));
  std::string_view typed;
  for (const SlotSpec& slot : op.spec().slots) {
    const Value value = op[slot.name];
    if (!value || (slot.role == Role::kRead && IsScalar(value.getType()))) continue;
    if (!slot.types.empty()) {
      ExpectTypes(op, slot.name, slot.types);
    } else if (typed.empty()) {
      typed = slot.name;
      ExpectTypes(op, slot.name, types, arch == Arch::kA5 ? "on A5" : "on A2/A3");
    } else {
      ExpectSameElement(op, slot.name, typed);
    }
    const auto tile = dyn_cast<TileType>(value.getType());
    if (!tile) continue;
    const auto spaces = Words(slot.spaces);
    Expect(spaces.empty() || llvm::is_contained(spaces, StringRef(Name(tile->space))), op.op(),
           "{} is in {}, but must be in {}", slot.name, Name(tile->space),
           fmt::join(spaces, " or "));
    ExpectLayout(op, slot.name, slot.layout);
    if (slot.same_valid) ExpectSameValid(op, slot.name, "dst");
  }
}

// Moves and the scalar unit can start anywhere, but vector ops and transfers only at a block.
void VerifyWindowsAligned(const Instruction& op, Arch arch) {
  const bool moves = op.Is(Family::kMove) || op.Is(Family::kExtract) || op.Is(Family::kInsert);
  if (moves || op.Is(Family::kDebug) || op.RouteOn(arch).first == Pipe::kS) return;
  for (const Value tile : op.op()->getOperands()) {
    auto subview = tile.getDefiningOp<SubviewOp>();
    if (!subview || subview.getType()->space != Space::kVec || subview.getType()->IsBoxed() ||
        Parent(subview.getSource()))
      continue;
    const int64_t bytes =
        ConstantOf(subview.getOffsets()[subview.getType()->IsRowMajor() ? 1 : 0]).value_or(0) *
        Bytes(ElementOf(tile.getType()));
    Expect(bytes % Alignment(Space::kVec) == 0, op.op(),
           "misaligned: {} starts {} bytes into its source, but this op needs a multiple of {}",
           Mention(tile), bytes, Alignment(Space::kVec));
  }
}

void VerifyInstruction(const Instruction& op) {
  const Arch arch = TargetOf(op.op());
  VerifySlots(op, arch);
  if (!op.FindRoute(arch)) {
    Refuse(op.op(), "{} has no such path from {} to {}", Name(arch),
           Name(SpaceOf(op.op()->getOperand(0).getType())),
           Name(SpaceOf(op.Destination().getType())));
  }
  if (op.spec().check != nullptr) op.spec().check(op);
  VerifyAttrNames(op);
  VerifyWindowsAligned(op, arch);
  const Core core = CoreOf(op.op()), needed = op.NeededCore();
  Expect(core == Core::kAny || needed == Core::kAny || core == needed, op.op(),
         "it works on the memory of a {} core, but is in a function or section of kind {}",
         Name(needed), Name(core));
}

void VerifyId(Operation* op, StringRef name, int64_t count) {
  const auto literal = op->getAttrOfType<mlir::IntegerAttr>(name);
  Expect(!literal != (op->getNumOperands() == 0), op, "the id must be either a literal or a value");
  const int64_t id = literal ? IntegerOf(literal) : ConstantOf(op->getOperand(0)).value_or(0);
  Expect(id >= 0 && id < count, op, "the id is {}, but must be 0 to {}", id, count - 1);
}

void VerifySync(Operation* op) {
  for (const mlir::NamedAttribute attr : op->getAttrDictionary()) {
    if (!IsEndpoint(attr.getValue())) continue;
    const auto endpoint = cast<ChoiceAttr>(attr.getValue());
    const std::optional<Pipe> pipe = PipeOf(endpoint);
    Expect(pipe && (pipe != Pipe::kAll || isa<BarrierOp, BarrierSyncOp>(op)), op,
           "{} cannot be used here", endpoint.text());
  }
  if (const auto flag = FlagUseOf(op)) {
    Expect(flag->from != flag->to, op,
           "both ends are {}, but a flag joins two pipes; a barrier orders one", Name(flag->from));
    const int id = flag->id.value_or(0);
    Expect(id >= 0 && id < kNumEventIds, op, "the id is {}, but must be 0 to {}", id,
           kNumEventIds - 1);
  } else if (isa<GetBufOp, ReleaseBufOp>(op)) {
    VerifyId(op, "buf_id", 32);
  } else if (isa<SyncSetOp, SyncWaitOp, SetCrossBlockOp, WaitCrossBlockOp, SetIntraBlockOp,
                 WaitIntraBlockOp>(op)) {
    // On A5 the cube core reaches the second vector core through ids 16 to 31.
    VerifyId(op, "event_id",
             TargetOf(op) == Arch::kA5 && !isa<SetCrossBlockOp, WaitCrossBlockOp>(op) ? 32 : 16);
    const auto mode = op->getAttrOfType<mlir::IntegerAttr>("ffts_mode");
    if (mode)
      Expect(IntegerOf(mode) >= 0 && IntegerOf(mode) <= 2, op,
             "ffts_mode is {}, but must be 0 to 2", IntegerOf(mode));
  }
}

bool IsSupportedType(Type type) {
  if (isa<PtoDialect>(type.getDialect())) return true;
  return IsScalar(type) || ToText(type) == "vector<4xi16>";
}

void VerifyTypes(Operation* op, mlir::TypeRange types) {
  for (const Type type : types) {
    Expect(IsSupportedType(type), op, "the type {} is not supported", type);
    Expect(
        !isa<StructType, LocalArrayType, EventIdsType, FifoType, MultiTileType>(type) ||
            isa<PtoDialect>(op->getDialect()),
        op,
        "{} cannot leave the scope that declares it, nor pass through a call, a branch or a loop",
        type);
  }
}

void VerifyFunction(func::FuncOp function) {
  VerifyTypes(function, function.getArgumentTypes());
  VerifyTypes(function, function.getResultTypes());
  Expect(isa<ModuleOp>(function->getParentOp()), function, "functions cannot be nested");
  Expect(function.getNumResults() == 0 || !IsEntry(function), function,
         "@{} has results, but an entry must have none", function.getSymName());
  Expect(llvm::all_of(function.getResultTypes(),
                      [](Type type) {
                        return IsScalar(type) || isa<PointerType, TileType, RegisterType>(type);
                      }),
         function, "a function can return only scalars, pointers, tiles and registers");
}

void VerifyModule(ModuleOp module) {
  if (const Attribute arch = module->getAttr("pto.target_arch")) {
    const auto name = dyn_cast<mlir::StringAttr>(arch);
    Expect(name && ParseArch(name), module,
           "pto.target_arch is \"{}\", but must be \"a2\", \"a3\", \"a2a3\" or \"a5\"",
           name ? name.strref() : "");
  }
  if (const auto backend = module->getAttrOfType<mlir::StringAttr>("pto.backend")) {
    Expect(backend == "emitc" || backend == "vpto", module,
           "pto.backend is \"{}\", but must be \"emitc\" or \"vpto\"", backend.strref());
  }
}

void VerifyOp(Operation* op) {
  if (isa<ModuleOp, func::FuncOp>(op)) {
    const Attribute kind = op->getAttr("pto.kernel_kind");
    Expect(!kind || IsChoice(kind, "kernel_kind"), op,
           "pto.kernel_kind must be #pto.kernel_kind<cube> or <vector>");
    Expect(op->getParentOp() == nullptr || isa<ModuleOp>(op->getParentOp()), op,
           "it must be directly in a module");
    return isa<ModuleOp>(op) ? VerifyModule(cast<ModuleOp>(op))
                             : VerifyFunction(cast<func::FuncOp>(op));
  }
  Expect(!isa<ModuleOp>(op->getParentOp()), op, "it must be in a function");
  VerifyTypes(op, op->getResultTypes());
  VerifyTypes(op, op->getOperandTypes());
  if (const Instruction instruction(op); instruction) return VerifyInstruction(instruction);
  if (isa<PtoDialect>(op->getDialect())) {
    VerifySync(op);
    return VerifyHandle(op);
  }
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    const int64_t step = ConstantOf(loop.getStep()).value_or(1);
    return Expect(step > 0, op, "the step is {}, but must be positive", step);
  }
  if (isa<mlir::UnrealizedConversionCastOp>(op)) {
    return Expect(op->getNumOperands() == 1 && op->getNumResults() == 1 &&
                      op->getOperand(0).getType().isIntOrIndex() &&
                      op->getResult(0).getType().isIntOrIndex(),
                  op, "it is supported only between integers");
  }
  Expect(isa<arith::ArithDialect>(op->getDialect()) ||
             op->getName().getStringRef() == "ub.poison" ||
             (op->getName().getDialectNamespace() == "math" && IsRoomy(op)) ||
             isa<scf::IfOp, scf::WhileOp, scf::IndexSwitchOp, scf::YieldOp, scf::ConditionOp,
                 func::CallOp, func::ReturnOp>(op),
         op, "this op is not supported in a kernel");
}

}  // namespace

LogicalResult Verify(ModuleOp top) {
  std::vector<Operation*> ops = Descendants(top);
  ops.insert(ops.begin(), top);
  int errors = 0;
  // The rules of an op may look at where its operands come from, so those must be sound.
  DenseSet<Operation*> unsound;
  for (Operation* op : ops) {
    const bool follows_error = errors > 0 && (unsound.contains(op->getParentOp()) ||
                                              llvm::any_of(op->getOperands(), [&](Value value) {
                                                return unsound.contains(value.getDefiningOp());
                                              }));
    if (!follows_error && succeeded(Reporting([&] { VerifyOp(op); }))) continue;
    unsound.insert(op);
    if (!follows_error && ++errors == kMaxErrors) break;
  }
  if (errors > 0) return failure();
  return Reporting([&] {
    Functions(top).CalleesFirst();
    VerifyFifos(top);
  });
}

}  // namespace tileweave::pto
