#include "compiler/sim/decided.h"

#include "compiler/ir/rules.h"
#include "compiler/sim/launch.h"

namespace tileweave::pto {
namespace {

// What says whether, and how often, the regions of `op` run.
SmallVector<Value> ControlOf(Operation* op) {
  if (auto loop = dyn_cast<scf::ForOp>(op))
    return {loop.getLowerBound(), loop.getUpperBound(), loop.getStep()};
  if (auto loop = dyn_cast<scf::WhileOp>(op)) return {loop.getConditionOp().getCondition()};
  if (isa<scf::IfOp, scf::IndexSwitchOp, arith::SelectOp>(op)) return {op->getOperand(0)};
  return {};
}

// All that some values are computed from.
class Ancestry {
 public:
  Ancestry(const Machine& machine, ArrayRef<func::CallOp> calls, Operation* root, ValueRange values)
      : machine_(machine), calls_(calls), root_(root) {
    Add(values);
    for (size_t i = 0; i < values_.size(); ++i) Expand(values_[i]);
  }

  bool is_made_up() const { return made_up_; }
  bool SharesVariableWith(const Ancestry& other) const {
    return llvm::any_of(variables_, [&](Value value) { return other.values_.contains(value); });
  }

 private:
  void Add(ValueRange values) { values_.insert(values.begin(), values.end()); }

  void ExpandArgument(BlockArgument argument, Operation* function) {
    for (func::CallOp call : calls_) {
      if (machine_.functions.Callee(call) == function)
        values_.insert(call.getOperand(argument.getArgNumber()));
    }
    if (function != root_) return;
    const SimOptions& options = machine_.options;
    const Type type = argument.getType();
    if (!IsScalar(type)) {
      made_up_ |= SpaceOf(type) != Space::kGlobal ||
                  (IsView(type) && ElementCount(ViewShape(type)) == kDynamic);
      return;
    }
    variables_.push_back(argument);
    // A kernel may be meant for more blocks or ranks than the one that runs by default.
    const StringRef identity = IdentityOf(options, argument);
    made_up_ |= identity.empty() ? !options.arguments.contains(argument.getArgNumber())
                                 : (identity == "block_num" && options.blocks == 1) ||
                                       (identity == "ranks" && options.ranks == 1);
  }

  // A handle or a stack object also depends on what changes it, and on whether that runs.
  void ExpandChanges(Value object) {
    for (Operation* user : object.getUsers()) {
      made_up_ |= isa<PopOp, AllocSlotOp>(user) && !isa<FifoType>(object.getType());
      if (!isa<SetValidShapeOp, AssignOp, ArraySetOp, StructSetOp, EventIdSetOp>(user)) continue;
      variables_.push_back(object);
      Add(ControlAround(user, user->getOperands()));
    }
  }

  void Expand(Value value) {
    if (!IsScalar(value.getType())) ExpandChanges(value);
    Operation* op = value.getDefiningOp();
    Operation* owner = op != nullptr ? op : value.getParentBlock()->getParentOp();
    if (isa<func::FuncOp>(owner)) return ExpandArgument(cast<BlockArgument>(value), owner);
    if (const SmallVector<Value> control = ControlOf(owner); !control.empty()) {
      if (op == nullptr) variables_.push_back(value);
      Add(control);
      return Add(Incoming(value));
    }
    if (isa<BlockIndexOp, SubblockIndexOp, BlockCountOp>(owner)) {
      variables_.push_back(value);
      made_up_ |= isa<BlockCountOp>(owner) && machine_.options.blocks == 1;
      return;
    }
    made_up_ |= static_cast<bool>(Instruction(owner));
    Add(owner->getOperands());
    if (auto call = dyn_cast<func::CallOp>(owner)) {
      func::FuncOp callee = machine_.functions.Callee(call);
      made_up_ |= callee.isExternal() || CoreOf(callee) != CoreOf(call);
      if (!callee.isExternal()) Add(callee.front().getTerminator()->getOperands());
    }
  }

  const Machine& machine_;
  ArrayRef<func::CallOp> calls_;
  Operation* root_;
  llvm::SetVector<Value> values_;
  // Those among them that no constant stands behind: counters, given numbers and the like.
  SmallVector<Value> variables_;
  bool made_up_ = false;
};

}  // namespace

SmallVector<Value> ControlAround(Operation* op, ValueRange values) {
  SmallVector<Value> all = values;
  for (; op != nullptr; op = op->getParentOp()) all.append(ControlOf(op));
  return all;
}

bool DependsOnlyOnGiven(const Machine& machine, ArrayRef<func::CallOp> calls, Operation* op,
                        ValueRange causes) {
  SmallVector<Operation*> around;
  auto path = llvm::to_vector_of<Operation*>(calls);
  path.push_back(op);
  for (Operation* inner : path) {
    for (Operation* outer = inner->getParentOp(); !isa<func::FuncOp>(outer);
         outer = outer->getParentOp())
      around.push_back(outer);
  }
  Operation* root = path.front()->getParentOfType<func::FuncOp>();
  SmallVector<Value> all = causes;
  for (Operation* outer : around) {
    // A trap is a fault merely by being reached.
    if (isa<TrapOp>(op) && !isa<scf::ForOp>(outer)) all.append(ControlOf(outer));
  }
  const Ancestry fault(machine, calls, root, all);
  return !fault.is_made_up() && llvm::none_of(around, [&](Operation* outer) {
    const Ancestry guard(machine, calls, root, ControlOf(outer));
    return guard.is_made_up() && fault.SharesVariableWith(guard);
  });
}

SmallVector<Value> CausesOfReach(Operation* op, Value view, size_t dimension, bool only_start) {
  SmallVector<Value> causes;
  const size_t rank = ViewShape(view.getType()).size();
  for (const Value operand : op->getOperands()) {
    if (only_start || !isa<TileType>(operand.getType())) continue;
    auto alloc = operand.getDefiningOp<AllocTileOp>();
    if (rank != 2 || !alloc || llvm::any_of(operand.getUsers(), llvm::IsaPred<SetValidShapeOp>)) {
      causes.push_back(operand);
    } else if (const Value valid = dimension == 0 ? alloc.getValidRow() : alloc.getValidCol()) {
      causes.push_back(valid);
    }
  }
  while (auto window = view.getDefiningOp<PartitionOp>()) {
    if (dimension >= window.getOffsets().size()) break;
    causes.push_back(window.getOffsets()[dimension]);
    if (!only_start) causes.push_back(window.getSizes()[dimension]);
    view = window.getSource();
  }
  auto tensor = view.getDefiningOp<MakeViewOp>();
  causes.push_back(tensor && dimension < tensor.getShape().size() ? tensor.getShape()[dimension]
                                                                  : view);
  return causes;
}

}  // namespace tileweave::pto
