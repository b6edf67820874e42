#include "compiler/cpu/fusion.h"

#include "compiler/ir/constants.h"
#include "compiler/ir/program.h"
#include "llvm/ADT/SmallPtrSet.h"

namespace tileweave::pto {
namespace {

// Emitting a chain recurses through it.
constexpr int kMaxChain = 64;

Value RootOf(Value handle) {
  while (const Value parent = Parent(handle)) handle = parent;
  return handle;
}

bool IsReduction(const Instruction& op) {
  return op.Is(Family::kRowReduce) || op.Is(Family::kColReduce);
}

bool Spreads(const Instruction& op, Value operand) {
  if (op.Is(Family::kConvert)) return IsPair(ElementOf(operand.getType()));
  return (op.Is(Family::kRowBroadcast) || op.Is(Family::kColBroadcast)) &&
         (op["src"] == operand || op["src1"] == operand);
}

// Whether `reader` takes the operand element by element, in a loop over its own result.
bool Streams(const Instruction& reader, Value operand) {
  if (reader.Is(Family::kStore)) return IsDense(reader);
  return (IsMap(reader) || IsReduction(reader)) && !Spreads(reader, operand);
}

class Fuser {
 public:
  explicit Fuser(func::FuncOp function) : ops_(Descendants(function)) {
    for (const auto [position, op] : llvm::enumerate(ops_)) {
      positions_[op] = position;
      for (Operation* outer = op; outer != function; outer = outer->getParentOp())
        ends_[outer] = position;
      const Instruction instruction(op);
      if (!instruction) continue;
      // Whoever is told, or has told, may change global memory.
      if (instruction.Is(Family::kAwait) || instruction.Is(Family::kNotify))
        signals_.push_back(position);
      for (const SlotSpec& slot : instruction.spec().slots) {
        if (slot.IsOutput() && instruction[slot.name])
          writes_[RootOf(instruction[slot.name])].push_back(position);
      }
    }
  }

  Fusion Run() {
    Fusion fusion;
    for (Operation* op : llvm::reverse(ops_)) {
      const Instruction instruction(op);
      if (!IsMap(instruction) && !IsPlainCopy(instruction)) continue;
      if (const std::optional<Reach> reach = ReachOf(instruction);
          reach && InputsLast(instruction, *reach)) {
        fused_[op] = *reach;
        fusion.fused.insert(op);
      } else if (IsReducedNext(instruction)) {
        fusion.postponed.insert(op);
      }
    }
    return fusion;
  }

 private:
  // Where a fused op's inputs are really read.
  struct Reach {
    size_t last = 0;
    // The op at `last`, if it reads each element just before it writes that one.
    Operation* in_step = nullptr;
    int chain = 0;
    // One of the readers needs memory whose rows have no gaps; or needs memory at all.
    bool dense = false, stored = false;

    void Merge(const Reach& other) {
      if (other.last > last) in_step = other.in_step;
      if (other.last == last && other.in_step != in_step) in_step = nullptr;
      last = std::max(last, other.last);
      chain = std::max(chain, other.chain);
      dense |= other.dense;
      stored |= other.stored;
    }
  };

  // Nothing that runs lies between the two, so the map's inputs are still as they were.
  static bool IsReducedNext(const Instruction& op) {
    Operation* next = op.op()->getNextNode();
    while (isa_and_nonnull<AllocTileOp, ReshapeOp, SetValidShapeOp>(next))
      next = next->getNextNode();
    const Instruction reduction(next);
    return IsMap(op) && !op.Is(Family::kCompare) && IsReduction(reduction) &&
           reduction["src"] == op["dst"] && RootOf(reduction["dst"]).getDefiningOp() != nullptr &&
           op.op()->getBlock() == RootOf(reduction["dst"]).getParentBlock() &&
           op.op()->isBeforeInBlock(RootOf(reduction["dst"]).getDefiningOp());
  }

  // Each slot of a ring is filled and used through one handle.
  static bool IsOwnHandle(Value tile) {
    auto slot = tile.getDefiningOp<MultiTileGetOp>();
    return slot ? slot.getSource().hasOneUse() : tile.getDefiningOp<AllocTileOp>() != nullptr;
  }

  std::optional<Reach> ReachOf(const Instruction& op) {
    const Value tile = op["dst"];
    if (!IsOwnHandle(tile) || writes_[RootOf(tile)].size() != 1 ||
        llvm::count(op.op()->getOperands(), tile) != 1)
      return std::nullopt;
    Reach reach;
    llvm::SmallPtrSet<Operation*, 2> readers;
    bool nested = false;
    for (Operation* user : tile.getUsers()) {
      if (user == op.op() || isa<SetValidShapeOp>(user)) continue;
      const Instruction reader(user);
      Operation* statement = op.op()->getBlock()->findAncestorOpInBlock(*user);
      if (!reader || statement == nullptr || positions_[user] < positions_[op.op()] ||
          reader.Is(Family::kScalarLoad))
        return std::nullopt;
      readers.insert(user);
      nested |= statement != user;
      const bool streams = Streams(reader, tile);
      Reach own = {ends_[statement],
                   streams && !IsReduction(reader) && statement == user ? user : nullptr, 0,
                   streams || IsMap(reader), !streams};
      if (fused_.contains(user)) {
        const Reach further = fused_[user];
        own.in_step =
            statement == user && (streams || IsPlainCopy(reader)) ? further.in_step : nullptr;
        own.last = std::max(own.last, further.last);
        own.chain = further.chain + 1;
        if (IsPlainCopy(reader)) std::tie(own.dense, own.stored) = std::pair(further.dense, true);
      }
      reach.Merge(own);
    }
    if (reach.chain >= kMaxChain) return std::nullopt;
    if (IsPlainCopy(op))
      return reach.dense && (op.Is(Family::kTranspose) || (op.Is(Family::kLoad) && !IsDense(op)))
                 ? std::nullopt
                 : std::optional(reach);
    // With more readers it would be computed more than once, which only the cheapest are worth.
    const bool is_cheap =
        op.Is(Family::kConvert)
            ? Bytes(ElementOf(op.Tile("dst"))) > Bytes(ElementOf(op.Tile("src"))) &&
                  llvm::isa_and_nonnull<AllocTileOp>(op["src"].getDefiningOp()) &&
                  IsLoaded(op["src"])
            : llvm::none_of(op.op()->getOperands().drop_back(),
                            [](Value input) { return isa<TileType>(input.getType()); });
    return reach.stored || (!is_cheap && (readers.size() > 1 || nested)) ? std::nullopt
                                                                         : std::optional(reach);
  }

  bool IsLoaded(Value tile) {
    return llvm::all_of(writes_[RootOf(tile)],
                        [&](size_t at) { return Instruction(ops_[at]).Is(Family::kLoad); });
  }

  // Whether the inputs stay as they are until they are read.
  bool InputsLast(const Instruction& op, const Reach& reach) {
    const auto next_of = [&](ArrayRef<size_t> positions) {
      const auto* next = std::ranges::upper_bound(positions, positions_[op.op()]);
      return next == positions.end() ? SIZE_MAX : *next;
    };
    return llvm::all_of(op.op()->getOperands(), [&](Value input) {
      if (input == op["dst"] || IsScalar(input.getType())) return true;
      if (IsView(input.getType()) && next_of(signals_) <= reach.last) return false;
      const size_t written = next_of(writes_[RootOf(input)]);
      return written > reach.last ||
             (ops_[written] == reach.in_step && isa<TileType>(input.getType()) &&
              Instruction(reach.in_step)["dst"] == input && !Spreads(op, input));
    });
  }

  std::vector<Operation*> ops_;
  // Of an op, and of the last one within it.
  DenseMap<Operation*, size_t> positions_, ends_;
  DenseMap<Value, std::vector<size_t>> writes_;
  std::vector<size_t> signals_;
  DenseMap<Operation*, Reach> fused_;
};

}  // namespace

bool IsMap(const Instruction& op) {
  if (op.Is(Family::kConvert)) {
    return ElementIn(ElementOf(op.Tile("src")),
                     "i8 i16 i32 i64 f16 bf16 f32 e4m3 e5m2 hif8 e2m1x2") &&
           ElementIn(ElementOf(op.Tile("dst")), "i8 i16 i32 i64 f16 bf16 f32 e4m3 e5m2 hif8");
  }
  if (op.Is(Family::kMove)) return IsPlainCopy(op);
  return op && llvm::is_contained({Family::kElementwise, Family::kCompare, Family::kSelect,
                                   Family::kRowBroadcast, Family::kColBroadcast, Family::kSequence},
                                  op.family());
}

bool IsPlainCopy(const Instruction& op) {
  if (op.Is(Family::kTranspose)) return true;
  if (op.Is(Family::kLoad)) return !op.op()->hasAttr(kRemoteAttr);
  return op.Is(Family::kMove) && op.op()->getNumOperands() == 2 && !op.IsSet("reluPreMode") &&
         op.Tile("src").getElementType() == op.Tile("dst").getElementType();
}

bool IsDense(const Instruction& transfer) {
  auto view = transfer[transfer.Is(Family::kLoad) ? "src" : "dst"].getDefiningOp<MakeViewOp>();
  return view && ConstantOf(view.getStrides().back()) == 1 && !transfer.op()->hasAttr(kRemoteAttr);
}

Fusion FindFusion(func::FuncOp function) { return Fuser(function).Run(); }

}  // namespace tileweave::pto
