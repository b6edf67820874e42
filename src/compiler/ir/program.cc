#include "compiler/ir/program.h"

#include "compiler/ir/constants.h"
#include "llvm/ADT/SetVector.h"

namespace tileweave::pto {
namespace {

// Passes follow calls by recursion.
constexpr size_t kMaxCallDepth = 64;

bool HasEntryMark(Operation* op) {
  return op->hasAttr("pto.entry") || op->hasAttr("hacc.entry") || op->hasAttr("pto.kernel") ||
         op->hasAttr("pto.aicore");
}

Value Yielded(Region& region, unsigned index) {
  return region.front().getTerminator()->getOperand(index);
}

}  // namespace

std::optional<Arch> ParseArch(StringRef name) {
  const std::string lower = name.lower();
  if (lower == "a5") return Arch::kA5;
  if (lower == "a2" || lower == "a3" || lower == "a2a3") return Arch::kA3;
  return std::nullopt;
}

Arch TargetOf(Operation* op) {
  for (; op != nullptr; op = op->getParentOp()) {
    if (!isa<ModuleOp>(op)) continue;
    if (auto name = op->getAttrOfType<mlir::StringAttr>("pto.target_arch"))
      return ParseArch(name).value_or(Arch::kA3);
    if (auto chip = op->getAttrOfType<mlir::StringAttr>("pto.device-spec")) {
      return chip.strref().starts_with("Ascend950") || chip.strref().starts_with("Ascend910_95")
                 ? Arch::kA5
                 : Arch::kA3;
    }
  }
  return Arch::kA3;
}

Core CoreOf(Operation* op) {
  for (; op != nullptr; op = op->getParentOp()) {
    if (isa<CubeSectionOp>(op)) return Core::kCube;
    if (isa<VectorSectionOp>(op)) return Core::kVector;
    if (!isa<func::FuncOp, ModuleOp>(op)) continue;
    if (auto kind = op->getAttrOfType<ChoiceAttr>("pto.kernel_kind"))
      return kind.text() == "cube" ? Core::kCube : Core::kVector;
  }
  return Core::kAny;
}

bool InVectorScope(Operation* op) {
  return op->getParentOfType<VectorScopeOp>() || op->getParentOfType<StrictScopeOp>();
}

bool IsEntry(func::FuncOp function) {
  if (function.isExternal()) return false;
  if (HasEntryMark(function)) return true;
  // Files of the older kind mark nothing. Those that name a core are wrapped by their producer.
  if (function.isPrivate() || function.getNumResults() > 0 || CoreOf(function) != Core::kAny)
    return false;
  return llvm::all_of(function.getArgumentTypes(),
                      [](Type type) { return IsScalar(type) || isa<PointerType>(type); }) &&
         llvm::all_of(function->getBlock()->getOps<func::FuncOp>(),
                      [&](func::FuncOp other) { return other == function || other.isExternal(); });
}

Functions::Functions(ModuleOp top) {
  top->walk<mlir::WalkOrder::PreOrder>([&](func::FuncOp function) {
    all_.push_back(function);
    by_name_[function.getSymName()].push_back(function);
    return mlir::WalkResult::skip();
  });
}

func::FuncOp Functions::Find(Operation* from, StringRef name) const {
  const auto found = by_name_.find(name);
  if (found == by_name_.end()) return {};
  const ModuleOp home = from->getParentOfType<ModuleOp>();
  func::FuncOp declared;
  SmallVector<func::FuncOp, 1> elsewhere;
  for (func::FuncOp function : found->second) {
    if (function->getParentOp() == home) {
      if (!function.isExternal()) return function;
      declared = function;
    } else if (!function.isExternal() && function.isPublic()) {
      elsewhere.push_back(function);
    }
  }
  if (elsewhere.size() != 1 ||
      (declared && declared.getFunctionType() != elsewhere[0].getFunctionType()))
    return declared;
  return elsewhere[0];
}

std::vector<func::FuncOp> Functions::CalleesFirst() const {
  std::vector<func::FuncOp> order;
  // The longest chain of calls that starts at a function; 0 while it is being visited.
  DenseMap<Operation*, size_t> height;
  const std::function<void(func::FuncOp, size_t)> visit = [&](func::FuncOp function, size_t depth) {
    if (function.isExternal() || !height.try_emplace(function, 0).second) return;
    size_t longest = 0;
    for (func::CallOp call : All<func::CallOp>(function)) {
      func::FuncOp callee = Callee(call);
      if (callee.isExternal()) continue;
      if (depth < kMaxCallDepth) visit(callee, depth + 1);
      longest = std::max(longest, height.lookup(callee));
      Expect(std::max(depth, longest) < kMaxCallDepth, call, "calls nest more than {} deep",
             kMaxCallDepth);
      Expect(height.lookup(callee) > 0, call, "@{} calls itself, and a kernel cannot recurse",
             call.getCallee());
    }
    height[function] = longest + 1;
    order.push_back(function);
  };
  for (const func::FuncOp function : all_) visit(function, 1);
  return order;
}

SmallVector<Value, 2> Incoming(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    Operation* owner = argument.getOwner()->getParentOp();
    if (owner == nullptr) return {};
    const unsigned i = argument.getArgNumber();
    if (auto loop = dyn_cast<scf::ForOp>(owner); loop && i > 0)
      return {loop.getInitArgs()[i - 1], Yielded(loop.getRegion(), i - 1)};
    auto loop = dyn_cast<scf::WhileOp>(owner);
    if (!loop) return {};
    if (argument.getOwner() == loop.getAfterBody()) return {Yielded(loop.getBefore(), i + 1)};
    return {loop.getInits()[i], Yielded(loop.getAfter(), i)};
  }
  Operation* op = value.getDefiningOp();
  const unsigned i = cast<mlir::OpResult>(value).getResultNumber();
  if (auto select = dyn_cast<arith::SelectOp>(op))
    return {select.getTrueValue(), select.getFalseValue()};
  if (auto loop = dyn_cast<scf::ForOp>(op)) return {loop.getRegionIterArgs()[i]};
  if (auto loop = dyn_cast<scf::WhileOp>(op)) return {Yielded(loop.getBefore(), i + 1)};
  SmallVector<Value, 2> values;
  if (isa<scf::IfOp, scf::IndexSwitchOp>(op)) {
    for (Region& region : op->getRegions()) values.push_back(Yielded(region, i));
  }
  return values;
}

SmallVector<Value, 2> Origins(Value value, size_t most) {
  if (Incoming(value).empty()) return {value};
  SmallVector<Value, 2> origins;
  llvm::SetVector<Value> seen;
  seen.insert(value);
  for (size_t i = 0; i < seen.size() && origins.size() < most; ++i) {
    const SmallVector<Value, 2> incoming = Incoming(seen[i]);
    Operation* op = seen[i].getDefiningOp();
    const bool is_poison = op != nullptr && op->getName().getStringRef() == "ub.poison";
    if (incoming.empty() && !is_poison) origins.push_back(seen[i]);
    seen.insert(incoming.begin(), incoming.end());
  }
  return origins;
}

Value Parent(Value value) {
  Operation* op = value.getDefiningOp();
  if (isa_and_nonnull<SubviewOp, ReshapeOp, BitcastOp, MultiTileGetOp, TileAddressOp, AddPtrOp,
                      MakeViewOp, PartitionOp>(op) ||
      (isa_and_nonnull<CastPtrOp>(op) && isa<PointerType>(value.getType()) &&
       isa<PointerType>(op->getOperand(0).getType()))) {
    return op->getOperand(0);
  }
  return {};
}

SmallVector<Value, 2> Sources(Value value) {
  const Value parent = Parent(value);
  return parent ? SmallVector<Value, 2>{parent} : Incoming(value);
}

TileFormat StorageFormat(Value tile) {
  TileFormat format = cast<TileType>(tile.getType()).getFormat();
  Value source = tile;
  while (true) {
    const SmallVector<Value, 2> origins = Origins(source, 1);
    if (origins.empty()) break;
    source = origins[0];
    auto subview = source.getDefiningOp<SubviewOp>();
    if (!subview) break;
    source = subview.getSource();
  }
  const TileFormat whole = cast<TileType>(source.getType()).getFormat();
  const bool either = format.space == Space::kLeft;
  if (either || format.IsRowMajor()) format.cols = whole.cols;
  if (either || !format.IsRowMajor()) format.rows = whole.rows;
  return format;
}

std::optional<FlagUse> FlagUseOf(Operation* op) {
  const bool sets = isa<SetFlagOp, SetFlagDynOp, RecordEventOp>(op);
  if (!sets && !isa<WaitFlagOp, WaitFlagDynOp, WaitEventOp>(op)) return std::nullopt;
  const bool by_class = isa<RecordEventOp, WaitEventOp>(op);
  const auto pipe = [&](StringRef name) {
    return PipeOf(op->getAttrOfType<ChoiceAttr>(name)).value_or(Pipe::kAll);
  };
  FlagUse use = {
      sets, pipe(by_class ? "src_op" : "src_pipe"), pipe(by_class ? "dst_op" : "dst_pipe"), {}, {}};
  if (op->getNumOperands() == 0) {
    use.id = op->getAttrOfType<ChoiceAttr>("event_id").getIndex();
  } else if (const auto id = ConstantOf(op->getOperand(0))) {
    use.id = std::clamp<int64_t>(*id, INT_MIN, INT_MAX);
  } else {
    use.dynamic_id = op->getOperand(0);
  }
  return use;
}

std::optional<Pipe> BarrierOf(Operation* op) {
  if (auto barrier = dyn_cast<BarrierOp>(op)) return PipeOf(barrier.getPipe());
  if (auto barrier = dyn_cast<BarrierSyncOp>(op)) return PipeOf(barrier.getOpType());
  return std::nullopt;
}

}  // namespace tileweave::pto
