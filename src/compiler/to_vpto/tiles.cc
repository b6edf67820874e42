// Lowers a function's tile ops, and decides which share a loop.
#include "compiler/ir/constants.h"
#include "compiler/ir/program.h"
#include "compiler/to_vpto/stages.h"
#include "compiler/to_vpto/to_vpto.h"

namespace tileweave::pto {
namespace {

using Chain = SmallVector<Stage, 1>;

// So that a chain's values fit the registers, and that the searches stay quick.
constexpr size_t kLongestChain = 24;
constexpr int64_t kSearchSteps = 20'000'000;

// Whether earlier work of the vector unit may be put off until after it. Whatever depends on that
// work waits for a flag from V, which is no such op.
bool MayPass(Operation* op) {
  if (const std::optional<FlagUse> flag = FlagUseOf(op))
    return !flag->sets || flag->from != Pipe::kV;
  if (const RegisterOp own(op); own) return own.pipe() != Pipe::kV;
  if (const Instruction own(op); own)
    return own.Is(Family::kLoad) || own.Is(Family::kStore) || own.Is(Family::kScalarLoad);
  if (const std::optional<Pipe> pipe = BarrierOf(op))
    return *pipe != Pipe::kAll && *pipe != Pipe::kV;
  return isa<AllocTileOp, SetValidShapeOp, GetValidShapeOp>(op) ||
         (op->getNumRegions() == 0 && op->getNumResults() > 0 && mlir::isMemoryEffectFree(op));
}

auto AccessesOf(const Stage& stage) {
  SmallVector<const TileAccess*> all = {&stage.write};
  for (const TileAccess& read : stage.reads) all.push_back(&read);
  return all;
}

bool MayJoin(const Chain& chain, const Stage& next) {
  if (chain.empty() || chain.size() == kLongestChain || chain[0].is_alone || next.is_alone ||
      !AreEqual(chain[0].rows, next.rows) || !AreEqual(chain[0].cols, next.cols))
    return false;
  int64_t widest = 1, densest = 4;
  for (const Stage& stage : llvm::concat<const Stage>(chain, ArrayRef(next))) {
    if (stage.is_dense) densest = std::min(densest, stage.write.area.width());
    for (const TileAccess* each : AccessesOf(stage)) {
      widest = std::max(widest, each->area.width());
      for (const TileAccess* later :
           &stage == &next ? decltype(AccessesOf(next))() : AccessesOf(next)) {
        const bool writes = each == &stage.write || later == &next.write;
        if (writes && each->area.Overlaps(later->area) &&
            (each->kind != TileAccess::Kind::kSame || !AreSame(*each, *later, next.rows)))
          return false;
      }
    }
  }
  return densest >= widest;
}

void CountOnScalarUnit(Writer& writer, const Instruction& op) {
  const Area area = AreaOf(writer, op["dst"]);
  NeedToLower(area.element.isInteger() && area.col_step == area.width(),
              "it counts in no row of integers");
  const Type word = writer.getIntegerType(8 * area.width());
  const Value pointer = writer.PointerTo(area.address, word),
              start = writer.Cast(op["start"], writer.getIndexType());
  writer.Loop(
      writer.Do<arith::MulIOp>(area.cols, writer.Do<arith::MinSIOp>(area.rows, writer.Int(1))), 1,
      {}, [&](Value col, ValueRange) {
        writer.create<StoreScalarOp>(
            writer.location, pointer, col,
            writer.Cast(writer.Plus(start, col, op.IsSet("descending") ? -1 : 1), word));
        return SmallVector<Value>();
      });
}

class FunctionLowering {
 public:
  FunctionLowering(func::FuncOp function, bool fuses, bool is_called)
      : function_(function), fuses_(fuses), sees_all_reads_(!is_called) {}
  void Run();

 private:
  // A part of vec that an op reads, or writes in full. Its rows and columns are null if it is no
  // such matrix.
  struct Use {
    Operation* op;
    TileAccess access;
    Value rows, cols;
  };

  void Visit(Block& block);
  bool Lower(const Instruction& op, Chain& chain);
  void Close(Chain& chain);
  bool Reaches(const Stage& stage, const Use& read);

  func::FuncOp function_;
  bool fuses_, sees_all_reads_;
  std::vector<Chain> chains_;
  SmallVector<Operation*> lowered_;
  std::vector<Use> reads_;
  DenseMap<Operation*, SmallVector<Use, 1>> writes_;
  int64_t steps_ = 0;
};

void FunctionLowering::Close(Chain& chain) {
  if (!chain.empty()) chains_.push_back(std::exchange(chain, {}));
}

// False if it needs no lowering.
bool FunctionLowering::Lower(const Instruction& op, Chain& chain) {
  Writer writer(op.op());
  const bool has_tiles =
      llvm::any_of(llvm::concat<Type>(llvm::to_vector(op.op()->getOperandTypes()),
                                      llvm::to_vector(op.op()->getResultTypes())),
                   [](Type type) { return !IsScalar(type) && !isa<PointerType>(type); });
  if (isa<InvalidateOp>(op.op())) {
    Value first = op["addr"];
    while (first && IsView(first.getType()) && Parent(first)) first = Parent(first);
    if (!first || !isa<PointerType>(first.getType())) return false;
    writer.Op("dcci", first, {},
              {{"lines", has_tiles ? "ENTIRE_DATA_CACHE" : "SINGLE_CACHE_LINE"}});
    return true;
  }
  if (!has_tiles) return false;
  if (op.Is(Family::kLoad) || op.Is(Family::kStore)) {
    LowerTransfer(writer, op);
    if (op.Is(Family::kStore))
      reads_.push_back({op.op(), {AreaOf(writer, op["src"]), TileAccess::Kind::kAny}, {}, {}});
    return true;
  }
  if (op.Is(Family::kScalarLoad) || op.Is(Family::kScalarStore)) {
    const Area area = AreaOf(writer, op.op()->getOperand(0));
    const Value pointer = writer.PointerTo(area.address, area.element);
    NeedToLower((op["value"] ? op["value"] : op.op()->getResult(0)).getType() == area.element,
                "its scalar has another type than its tile");
    if (op["value"])
      writer.create<StoreScalarOp>(writer.location, pointer, op["offset"], op["value"]);
    if (!op["value"])
      op.op()->replaceAllUsesWith(
          writer.create<LoadScalarOp>(writer.location, area.element, pointer, op["offset"]));
    reads_.push_back({op.op(), {area, TileAccess::Kind::kAny}, {}, {}});
    return true;
  }
  // The flags around an op are for its pipe, so it stays there.
  const Route route = op.RouteOn(Arch::kA5);
  if (op.Is(Family::kSequence) && route.first == Pipe::kS)
    return CountOnScalarUnit(writer, op), true;
  NeedToLower(route.first == Pipe::kV && route.last == Pipe::kV,
              "it does not run on the vector unit");
  for (Stage& stage : StagesOf(writer, op)) {
    if (!fuses_ || !MayJoin(chain, stage)) Close(chain);
    for (const TileAccess& read : stage.reads) {
      const auto gives = [&](const Stage& earlier) {
        return AreSame(earlier.write, read, stage.rows);
      };
      if (llvm::none_of(chain, gives)) reads_.push_back({op.op(), read, stage.rows, stage.cols});
    }
    if (!stage.kept_rows && stage.folds.empty())
      writes_[op.op()].push_back({op.op(), stage.write, stage.rows, stage.cols});
    chain.push_back(std::move(stage));
  }
  return true;
}

void FunctionLowering::Visit(Block& block) {
  Chain chain;
  for (Operation* op : llvm::map_to_vector(block, [](Operation& each) { return &each; })) {
    const Instruction own(op);
    const bool was_open = !chain.empty();
    try {
      if (own && Lower(own, chain)) lowered_.push_back(op);
    } catch (const NoLowering& no) {
      mlir::emitWarning(op->getLoc(), fmt::format("{} stays at the tile level: {}",
                                                  op->getName().getStringRef(), no.reason));
      sees_all_reads_ = false;
    }
    sees_all_reads_ &= !RegisterOp(op) && !isa<func::CallOp, TileAddressOp>(op) &&
                       llvm::none_of(op->getResultTypes(), [](Type x) {
                         return isa<PointerType>(x) && SpaceOf(x) == Space::kVec;
                       });
    if (was_open && chain.back().op != op && !MayPass(op)) Close(chain);
    for (Region& region : op->getRegions()) {
      for (Block& inner : region) Visit(inner);
    }
  }
  Close(chain);
}

// Looks back from the read for a write of all that it reads.
bool FunctionLowering::Reaches(const Stage& stage, const Use& read) {
  const auto covers = [&](const Use& write) {
    const Area &own = write.access.area, &other = read.access.area;
    const auto rows = ConstantOf(write.rows), cols = ConstantOf(write.cols),
               first = ConstantOf(own.address);
    if (rows && cols && first && (*rows == 1 || *cols * own.width() == own.row_step) &&
        other.begin >= *first && other.end <= *first + *rows * *cols * own.width())
      return true;
    return read.rows && AreSame(write.access, read.access, read.rows) &&
           AreEqual(write.rows, read.rows) && AreEqual(write.cols, read.cols);
  };
  for (Operation* at = read.op; at != function_; at = at->getParentOp()) {
    for (Operation* op = at->getPrevNode(); op != nullptr; op = op->getPrevNode()) {
      if (++steps_ > kSearchSteps || op->isAncestor(stage.op)) return true;
      if (const auto found = writes_.find(op);
          found != writes_.end() && llvm::any_of(found->second, covers))
        return false;
    }
    if (isa<scf::ForOp, scf::WhileOp>(at->getParentOp()) && at->getParentOp()->isAncestor(stage.op))
      return true;
  }
  return false;
}

void FunctionLowering::Run() {
  Visit(function_.front());
  for (Chain& chain : chains_) {
    for (Stage& stage : chain) {
      const auto sees = [&](const Use& read) {
        return read.access.area.Overlaps(stage.write.area) && Reaches(stage, read);
      };
      if (fuses_ && sees_all_reads_ && &stage != &chain.back() && stage.folds.empty())
        stage.stores = llvm::any_of(reads_, sees);
    }
  }
  for (const Chain& chain : chains_) {
    Writer writer(chain.back().op);
    WriteLoop(writer, chain);
  }
  for (Operation* op : lowered_) op->erase();
  for (const FenceOp fence : All<FenceOp>(function_)) {
    Writer writer(fence);
    writer.create<BarrierOp>(writer.location, PipeAttr(writer.getContext(), Pipe::kAll));
    writer.Op("dsb", {}, {}, {{"kind", "DDR"}});
    fence->erase();
  }
}

}  // namespace

void LowerTiles(ModuleOp top, bool fuses) {
  const Functions functions(top);
  DenseSet<Operation*> called;
  for (const func::CallOp call : All<func::CallOp>(top)) called.insert(functions.Callee(call));
  for (func::FuncOp function : functions.all()) {
    const bool shares_tiles = llvm::any_of(
        llvm::concat<const Type>(function.getArgumentTypes(), function.getResultTypes()),
        [](Type type) { return SpaceOf(type) == Space::kVec; });
    if (!function.isExternal() && TargetOf(function) == Arch::kA5)
      FunctionLowering(function, fuses, shares_tiles || called.contains(function)).Run();
  }
}

}  // namespace tileweave::pto
