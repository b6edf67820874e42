#include <mlir/IR/OperationSupport.h>

#include "compiler/to_vpto/to_vpto.h"
#include "compiler/vpto/record.h"

namespace tileweave::pto {
namespace {

// A squeeze leaves its count in a special register.
bool HasNoEffect(Operation* op) {
  const RegisterOp own(op);
  if (own) return own.work() < Work::kLayout && own.work() != Work::kSqueeze;
  return op->getNumRegions() == 0 && op->getNumResults() > 0 && mlir::isMemoryEffectFree(op);
}

struct SameOp : llvm::DenseMapInfo<Operation*> {
  using Equivalence = mlir::OperationEquivalence;
  // NOLINTBEGIN(readability-identifier-naming)
  static unsigned getHashValue(Operation* op) {
    return Equivalence::computeHash(op, Equivalence::directHashValue, Equivalence::ignoreHashValue,
                                    Equivalence::IgnoreLocations);
  }
  static bool isEqual(Operation* a, Operation* b) {
    const auto is_real = [](Operation* op) {
      return op != getEmptyKey() && op != getTombstoneKey();
    };
    return a == b || (is_real(a) && is_real(b) &&
                      Equivalence::isEquivalentTo(a, b, Equivalence::IgnoreLocations));
  }
  // NOLINTEND(readability-identifier-naming)
};

void Merge(Block& block, DenseSet<Operation*, SameOp>& known) {
  SmallVector<Operation*> added;
  for (Operation& op : llvm::make_early_inc_range(block)) {
    for (Region& region : op.getRegions()) {
      DenseSet<Operation*, SameOp> none;
      for (Block& inner : region)
        Merge(inner, op.hasTrait<mlir::OpTrait::IsIsolatedFromAbove>() ? none : known);
    }
    // Each handle has a valid shape of its own.
    if (!HasNoEffect(&op) || isa<TileType>(op.getResult(0).getType())) continue;
    if (const auto [first, is_new] = known.insert(&op); is_new) {
      added.push_back(&op);
    } else {
      op.replaceAllUsesWith(*first);
      op.erase();
    }
  }
  for (Operation* op : added) known.erase(op);
}

}  // namespace

void Simplify(ModuleOp top) {
  DenseSet<Operation*, SameOp> known;
  Merge(*top.getBody(), known);
  const std::vector<Operation*> ops = Descendants(top);
  for (Operation* op : llvm::reverse(ops)) {
    const auto only_sizes = [](Operation* user) { return isa<SetValidShapeOp>(user); };
    const bool is_idle =
        isa<SetValidShapeOp>(op)
            ? op->getOperand(0).getDefiningOp<AllocTileOp>() &&
                  llvm::all_of(op->getOperand(0).getUsers(), only_sizes)
            : HasNoEffect(op) || isa<AllocTileOp, AllocMultiTileOp, GetValidShapeOp>(op);
    if (is_idle && op->use_empty()) op->erase();
  }
}

}  // namespace tileweave::pto
