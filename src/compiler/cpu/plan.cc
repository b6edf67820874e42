#include "compiler/cpu/plan.h"

namespace tileweave::cpu {
namespace {

// Emitting a chain recurses through it.
constexpr int kMaxChain = 256;

// A row that serves all rows of a map.
bool IsRepeatedRow(mlir::OpOperand& use) {
  const Shape own = ShapeOf(use.get());
  return isa<MapOp>(use.getOwner()) && own.most_rows == 1 && own.most_cols > 1;
}

// Computing it again costs no more than reading it.
bool IsCheap(Operation* op) {
  if (!isa<ConvertOp, BitcastOp>(op)) return llvm::none_of(op->getOperands(), IsTile);
  const Value source = op->getOperand(2);
  return source.getDefiningOp<LoadOp>() && !IsPair(ElementOf(source)) &&
         Bytes(ElementOf(source)) <= Bytes(ElementOf(op->getResult(0)));
}

}  // namespace

bool IsFormula(Operation* op) {
  return isa<MapOp, ConvertOp, BitcastOp, IndexOp, TakeOp>(op) ||
         (isa<TransposeOp>(op) && ShapeOf(op->getResult(0)).IsVector());
}

bool Streams(mlir::OpOperand& use) {
  Operation* user = use.getOwner();
  if (isa<MapOp>(user)) {
    const Shape own = ShapeOf(use.get()), whole = ShapeOf(user->getResult(0));
    return (own.most_rows == 1) == (whole.most_rows == 1) &&
           (own.most_cols == 1) == (whole.most_cols == 1);
  }
  if (isa<TakeOp>(user)) return use.getOperandNumber() == 3;
  if (isa<ConvertOp>(user)) return !IsPair(ElementOf(use.get()));
  return IsFormula(user) || IsLoop(user) || isa<StoreOp, ReduceOp, ReshapeOp, ConcatOp>(user);
}

Plan::Plan(Operation* function) : written_(WrittenMemories(function)), ops_(Descendants(function)) {
  for (const auto [position, op] : llvm::enumerate(ops_)) {
    positions_[op] = position;
    for (Operation* outer = op; outer != function; outer = outer->getParentOp())
      ends_[outer] = position;
  }
  for (Operation* op : llvm::reverse(ops_)) {
    if (IsControl(op) || llvm::none_of(op->getResults(), IsTile)) continue;
    SmallVector<Read, 2> reads;
    int chain = 0;
    for (mlir::OpOperand& use : op->getUses()) {
      Operation* user = use.getOwner();
      const bool passes = user->getNumResults() == 1 && IsDeferred(user->getResult(0));
      if (passes) chain = std::max(chain, deferred_[user->getResult(0)] + 1);
      for (Read read : passes ? reads_[user->getResult(0)] : SmallVector<Read, 2>{{user, true}}) {
        read.is_in_step &= Streams(use);
        if (!llvm::is_contained(reads, read)) reads.push_back(read);
      }
    }
    reads_[op->getResult(0)] = reads;
    if (chain < kMaxChain && CanDefer(op)) deferred_[op->getResult(0)] = chain;
  }
}

// Whether a tile is loaded only for this op to store each element's new value in its place.
bool Plan::IsUpdate(Value tile, Operation* op) const {
  auto load = tile.getDefiningOp<LoadOp>();
  auto store = dyn_cast<StoreOp>(op);
  if (!load || !store || load->getBlock() != op->getBlock() ||
      store.getValue().getType() != tile.getType() ||
      reads_.at(tile) != SmallVector<Read, 2>{{op, true}})
    return false;
  auto from = load.getWindow().getDefiningOp<WindowOp>(),
       to = store.getWindow().getDefiningOp<WindowOp>();
  return from.getMemory() == to.getMemory() && from.getOffset() == to.getOffset() &&
         from.getRowStride() == to.getRowStride() && from.getColStride() == to.getColStride();
}

// From where the tile is made until it is last read.
bool Plan::StaysAsItIs(Value window, Value tile) const {
  if (IsTile(window) || !written_.contains(MemoryOf(window))) return true;
  Operation* op = tile.getDefiningOp();
  size_t last = positions_.at(op);
  for (const Read& read : reads_.at(tile))
    last = std::max(last, ends_.at(op->getBlock()->findAncestorOpInBlock(*read.by)));
  return llvm::none_of(
      ArrayRef(ops_).take_front(last + 1).drop_front(positions_.at(op)), [&](Operation* other) {
        if (IsUpdate(tile, other)) return false;
        // Whoever is told, or has told, may change it.
        return isa<NotifyOp, WaitOp>(other) ||
               (WrittenWindow(other) && MemoryOf(WrittenWindow(other)) == MemoryOf(window));
      });
}

bool Plan::CanDefer(Operation* op) const {
  const Value tile = op->getResult(0);
  const ArrayRef<Read> reads = reads_.at(tile);
  if (reads.empty() || llvm::any_of(op->getUsers(), llvm::IsaPred<scf::YieldOp>)) return false;
  if (auto load = dyn_cast<LoadOp>(op))
    return !load.getWindow().getDefiningOp()->getOperand(0).getDefiningOp<PeerOp>() &&
           StaysAsItIs(load.getWindow(), tile);
  const bool has_one_reader =
      reads.size() == 1 && reads[0].is_in_step && !RepeatsFor(reads[0].by, tile);
  if (auto product = dyn_cast<MatmulOp>(op)) {
    return has_one_reader && ElementOf(tile) == Element::kF32 && !ShapeOf(tile).IsColumn() &&
           (isa<StoreOp>(reads[0].by) || IsFormula(reads[0].by)) &&
           StaysAsItIs(product.getLhs(), tile) && StaysAsItIs(product.getRhs(), tile);
  }
  if (!IsFormula(op)) return isa<SliceOp, TransposeOp>(op);
  return has_one_reader || (IsCheap(op) && llvm::all_of(op->getUses(), [](mlir::OpOperand& use) {
                              return Streams(use) || IsRepeatedRow(use);
                            }));
}

bool Plan::TakeOver(Value tile, Operation* op) {
  const auto is_past = [&](const Read& read) {
    return read.by == op ? read.is_in_step || IsLoop(op)
                         : positions_[read.by] < positions_[op] || AreAlternatives(read.by, op);
  };
  SmallVector<Operation*, 1>& takers = takers_[tile];
  if (IsDeferred(tile) || tile.getDefiningOp<ReshapeOp>() || RepeatsFor(op, tile) ||
      !llvm::all_of(reads_[tile], is_past) ||
      !llvm::all_of(takers, [&](Operation* other) { return AreAlternatives(other, op); }))
    return false;
  takers.push_back(op);
  return true;
}

}  // namespace tileweave::cpu
