#include "compiler/passes/escaping_tiles.h"

#include "compiler/ir/facts.h"
#include "llvm/ADT/SetVector.h"

namespace tileweave::pto {
namespace {

// `handle` and those within `scope` that it may come from, but not through the scope's arguments.
llvm::SetVector<Value> SourcesWithin(Operation* scope, Value handle) {
  llvm::SetVector<Value> found;
  for (SmallVector<Value> work = {handle}; !work.empty();) {
    Value value = work.pop_back_val();
    Block* home = value.getParentBlock();
    if (!scope->isAncestor(home->getParentOp()) || !found.insert(value)) continue;
    if (!isa<BlockArgument>(value) || home != &scope->getRegion(0).front())
      work.append(Sources(value));
  }
  return found;
}

bool IsFresh(Value handle) {
  Operation* op = handle.getDefiningOp();
  auto call = dyn_cast_or_null<func::CallOp>(op);
  // A call that takes a tile may well return that one.
  return isa_and_nonnull<AllocTileOp, AllocMultiTileOp>(op) ||
         (call && llvm::none_of(call.getOperandTypes(), llvm::IsaPred<TileType>));
}

// The statement of the body that last uses what the loop carries in `argument`; may be null.
Operation* LastReader(scf::ForOp loop, Value argument) {
  DenseSet<Value> names = {argument};
  Operation* last = nullptr;
  const auto is_name = [&](Value value) { return names.contains(value); };
  for (Operation* op : Descendants(loop)) {
    // Whatever a statement makes of the tile may be the tile.
    if (!llvm::any_of(op->getOperands(), is_name)) continue;
    last = loop.getBody()->findAncestorOpInBlock(*op);
    for (Operation* maker = op; maker != loop; maker = maker->getParentOp()) {
      for (const Value result : maker->getResults()) {
        if (isa<TileType, PointerType>(result.getType())) names.insert(result);
      }
    }
  }
  return last;
}

void CheckLoop(Operation* loop) {
  for (const Value argument : loop->getRegion(0).getArguments()) {
    if (!isa<TileType>(argument.getType())) continue;
    for (const Value tile : SourcesWithin(loop, Incoming(argument)[1])) {
      if (!IsFresh(tile)) continue;
      auto counted = dyn_cast<scf::ForOp>(loop);
      Operation* reader = counted ? LastReader(counted, argument) : nullptr;
      const auto is_later = [&](Operation* user) {
        Operation* statement = counted.getBody()->findAncestorOpInBlock(*user);
        return reader->isBeforeInBlock(statement) ||
               (user == reader && Instruction(user) &&
                WorksInPlace(Instruction(user), TargetOf(user)));
      };
      Expect(counted && (reader == nullptr || llvm::all_of(tile.getUsers(), is_later)),
             tile.getDefiningOp(),
             "{} has the same memory in every trip, but the next trip still needs it as {}. "
             "Allocate two tiles before the loop, and let it swap them",
             Mention(tile), Mention(argument));
    }
  }
}

}  // namespace

void RefuseEscapingTiles(const Functions& functions) {
  DenseSet<Operation*> returns_own, called;
  for (func::FuncOp function : functions.CalleesFirst()) {
    for (Operation* op : Descendants(function)) {
      if (isa<scf::ForOp, scf::WhileOp>(op)) CheckLoop(op);
      auto call = dyn_cast<func::CallOp>(op);
      if (!call || !returns_own.contains(functions.Callee(call))) continue;
      Expect(called.insert(functions.Callee(call)).second, call,
             "@{} returns a tile of its own, so a second call would overwrite the result of the "
             "first. Pass the tile in",
             call.getCallee());
    }
    for (const Value result : function.front().getTerminator()->getOperands()) {
      if (isa<TileType>(result.getType()) && llvm::any_of(SourcesWithin(function, result), IsFresh))
        returns_own.insert(function);
    }
  }
}

}  // namespace tileweave::pto
