#include "compiler/passes/flow_graph.h"

#include <numeric>

#include "compiler/ir/constants.h"

namespace tileweave::pto {
namespace {

using Kind = FlowNode::Kind;

// Rings of 16 slots and of 3, in one loop.
constexpr int kMaxLoopPeriod = 48;
// Nested loops multiply their copies. With more nodes than this, each body stands once.
constexpr size_t kMaxCopiedNodes = 100'000;
constexpr int kNumTokens = 32;
// How deep the ands and ors of a condition are followed.
constexpr int kMaxConnectives = 3;

// How many trips of a loop are told apart at its start and at its end, and the others' period.
struct LoopShape {
  int first = 0, last = 0, period = 1;
};

// Trip `number`, and from `shape.first` on also those a multiple of the period later. `left` trips
// follow it, or if that is `shape.last`, at least as many.
struct TripKind {
  LoopShape shape;
  int number, left;

  bool Has(int64_t trip) const {
    return trip == number ||
           (number >= shape.first && trip > number && (trip - number) % shape.period == 0);
  }
};

class FlowBuilder {
 public:
  explicit FlowBuilder(CoreView& core) : core_(core), indices_(core.places().indices()) {}

  FlowGraph Build() {
    const std::vector<Operation*> ops = core_.Ops();
    for (Operation* op : ops) {
      if (const Value id = ComputedId(op)) NotePeriod(id);
    }
    for (Operation* op : ops) NoteShapes(op);
    most_nodes_ = kMaxCopiedNodes + 4 * ops.size();
    AddBlock(core_.function().front(), Add({}, -1));
    if (graph_.nodes.size() > most_nodes_) {
      graph_.nodes.clear();
      shapes_.clear();
      AddBlock(core_.function().front(), Add({}, -1));
    }
    return std::move(graph_);
  }

 private:
  static Value ComputedId(Operation* op) {
    const bool has_id = FlagUseOf(op) || isa<GetBufOp, ReleaseBufOp>(op);
    return has_id && op->getNumOperands() > 0 ? op->getOperand(0) : Value();
  }

  void NotePeriod(Block* body, int period) {
    int& common = shapes_[body].period;
    if (std::lcm(common, period) <= kMaxLoopPeriod) common = std::lcm(common, period);
  }

  void NotePeriod(Value value) {
    if (std::optional<Periodic> periodic = indices_.PeriodicOf(value); periodic && periodic->loop)
      NotePeriod(periodic->loop.getBody(), periodic->values.size());
  }

  // The op, if it joins two conditions.
  static Operation* Connective(Value value, int depth) {
    Operation* op = value.getDefiningOp();
    return depth > 0 && value.getType().isInteger(1) &&
                   isa_and_nonnull<arith::AndIOp, arith::OrIOp, arith::XOrIOp>(op)
               ? op
               : nullptr;
  }

  void NoteCondition(Value condition, int depth = kMaxConnectives) {
    NotePeriod(condition);
    if (std::optional<Settling> settling = indices_.SettlingOf(condition)) {
      LoopShape& shape = shapes_[settling->loop.getBody()];
      int& apart = settling->from_end ? shape.last : shape.first;
      apart = std::max<int>(apart, settling->values.size() - 1);
    } else if (Operation* op = Connective(condition, depth)) {
      for (const Value part : op->getOperands()) NoteCondition(part, depth - 1);
    }
  }

  void NoteShapes(Operation* op) {
    if (isa<scf::IfOp, scf::IndexSwitchOp>(op)) {
      NoteCondition(op->getOperand(0));
    } else if (std::optional<Summary> summary = core_.Describe(op)) {
      for (const Access& access : summary->accesses) {
        const Phase& phase = core_.places()[access.place].phase;
        if (phase.scope != nullptr && phase.fifo == nullptr) NotePeriod(phase.scope, phase.modulus);
      }
      summaries_[op] = &graph_.summaries.emplace_back(std::move(*summary));
    }
  }

  // The number of the present trip of a loop, if it is known modulo `period`.
  std::optional<int> Residue(Block* body, int period) const {
    const auto trip = trips_.find(body);
    if (trip == trips_.end() || trip->second.shape.period % period != 0) return std::nullopt;
    return trip->second.number % period;
  }

  std::optional<int64_t> Known(Value value, int depth = kMaxConnectives) {
    if (Operation* op = Connective(value, depth)) {
      const std::optional<int64_t> a = Known(op->getOperand(0), depth - 1),
                                   b = Known(op->getOperand(1), depth - 1);
      const std::optional<int64_t> result = Evaluate(op, {a.value_or(0), b.value_or(0)});
      const bool is_decided = (a || b) && result == Evaluate(op, {a.value_or(1), b.value_or(1)});
      return is_decided ? result : std::nullopt;
    }
    if (std::optional<Periodic> periodic = indices_.PeriodicOf(value)) {
      const std::optional<int> residue =
          periodic->loop ? Residue(periodic->loop.getBody(), periodic->values.size()) : 0;
      return residue ? std::optional(periodic->values[*residue]) : std::nullopt;
    }
    std::optional<Settling> settling = indices_.SettlingOf(value);
    const auto trip = settling ? trips_.find(settling->loop.getBody()) : trips_.end();
    if (!settling || trip == trips_.end()) return std::nullopt;
    const auto& [shape, number, left] = trip->second;
    const int settled = settling->values.size() - 1;
    if (settled > (settling->from_end ? shape.last : shape.first)) return std::nullopt;
    return settling->values[std::min(settling->from_end ? left : number, settled)];
  }

  void Link(int from, int to) {
    graph_.nodes[from].next.push_back(to);
    ++graph_.nodes[to].predecessors;
  }

  int Add(FlowNode node, int after) {
    graph_.nodes.push_back(std::move(node));
    const int added = graph_.nodes.size() - 1;
    if (after >= 0) Link(after, added);
    return added;
  }

  // These take the node before, and return the last one.
  int AddFlag(Operation* op, const FlagUse& use, int after) {
    const int64_t id = use.id ? *use.id : Known(use.dynamic_id).value_or(-1);
    return Add({use.sets ? Kind::kSet : Kind::kWait, op, use.from, use.to,
                id >= 0 && id < kNumEventIds ? 1U << id : PossibleIds(use, indices_)},
               after);
  }

  int AddToken(Operation* op, int after) {
    const Pipe pipe = PipeOf(op->getAttrOfType<ChoiceAttr>("op_type")).value_or(Pipe::kS);
    const int64_t id = op->getNumOperands() > 0
                           ? Known(op->getOperand(0)).value_or(-1)
                           : IntegerOf(op->getAttrOfType<mlir::IntegerAttr>("buf_id"));
    return Add({isa<GetBufOp>(op) ? Kind::kTakeToken : Kind::kGiveToken, op, pipe, pipe,
                id >= 0 && id < kNumTokens ? 1U << id : UINT32_MAX},
               after);
  }

  int AddWork(Operation* op, const Summary& summary, int after) {
    FlowNode node = {.kind = Kind::kWork, .op = op, .summary = &summary};
    for (const Access& access : summary.accesses) {
      const Phase& phase = core_.places()[access.place].phase;
      if (phase.fifo != nullptr ||
          Residue(phase.scope, phase.modulus).value_or(phase.residue) == phase.residue)
        node.accesses.push_back(&access);
    }
    return Add(std::move(node), after);
  }

  int AddBranch(Operation* op, int after) {
    const std::optional<int64_t> chosen =
        op->getNumOperands() > 0 ? Known(op->getOperand(0)) : std::nullopt;
    auto cases = dyn_cast<scf::IndexSwitchOp>(op);
    SmallVector<int, 2> ends;
    for (Region& region : op->getRegions()) {
      const unsigned arm = region.getRegionNumber();
      // The default comes first among the regions of a switch.
      if (chosen && (!cases    ? *chosen == arm
                     : arm > 0 ? *chosen != cases.getCases()[arm - 1]
                               : llvm::is_contained(cases.getCases(), *chosen)))
        continue;
      ends.push_back(region.empty() ? after : AddBlock(region.front(), after));
    }
    const int end = Add({}, -1);
    for (const int each : ends) Link(each, end);
    return end;
  }

  int AddWhile(scf::WhileOp loop, int after) {
    const int head = Add({}, after), tested = AddBlock(*loop.getBeforeBody(), head);
    Link(Add({Kind::kAgain, loop}, AddBlock(*loop.getAfterBody(), tested)), head);
    return Add({Kind::kLeave, loop}, tested);
  }

  int AddFor(scf::ForOp loop, int after) {
    const std::optional<int64_t> count = TripCount(loop);
    if (count == 0) return after;
    const LoopShape shape = shapes_.lookup(loop.getBody());
    // By number and `left`: the nodes before and after the body.
    std::map<std::pair<int, int>, std::pair<int, int>> copies;
    for (int number = 0; number < shape.first + shape.period; ++number) {
      for (int left = shape.last; left >= 0; --left) {
        const TripKind trip = {shape, number, left};
        if (count && (left < shape.last ? !trip.Has(*count - 1 - left) : number + left >= *count))
          continue;
        trips_[loop.getBody()] = trip;
        const int head = Add({}, number == 0 ? after : -1);
        copies[{number, left}] = {head, AddBlock(*loop.getBody(), head)};
      }
    }
    trips_.erase(loop.getBody());
    SmallVector<int> ends(count ? 0 : 1, after);
    for (const auto& [kind, nodes] : copies) {
      const auto [number, left] = kind;
      if (left == 0 && (!count || TripKind{shape, number, left}.Has(*count - 1)))
        ends.push_back(nodes.second);
      if (count && number + 1 >= *count) continue;
      const int again = Add({Kind::kAgain, loop}, nodes.second);
      const int following = number + 1 < shape.first + shape.period ? number + 1 : shape.first;
      for (int then = left - 1; then <= (left == shape.last ? left : left - 1); ++then) {
        if (const auto copy = copies.find({following, then}); copy != copies.end())
          Link(again, copy->second.first);
      }
    }
    const int end = Add({Kind::kLeave, loop}, -1);
    for (const int each : ends) Link(each, end);
    return end;
  }

  int AddBlock(Block& block, int last) {
    for (Operation& op : block) {
      if (!shapes_.empty() && graph_.nodes.size() > most_nodes_) break;
      if (!core_.Runs(&op)) continue;
      if (const Summary* summary = summaries_.lookup(&op)) {
        last = AddWork(&op, *summary, last);
      } else if (const std::optional<FlagUse> use = FlagUseOf(&op)) {
        last = AddFlag(&op, *use, last);
      } else if (isa<GetBufOp, ReleaseBufOp>(op)) {
        last = AddToken(&op, last);
      } else if (auto loop = dyn_cast<scf::ForOp>(op)) {
        last = AddFor(loop, last);
      } else if (auto repeat = dyn_cast<scf::WhileOp>(op)) {
        last = AddWhile(repeat, last);
      } else if (op.getNumRegions() > 0) {
        last = AddBranch(&op, last);
      }
    }
    return last;
  }

  CoreView& core_;
  IndexAnalysis& indices_;
  FlowGraph graph_;
  size_t most_nodes_ = 0;
  DenseMap<Operation*, const Summary*> summaries_;
  // By the loop's body. The trips are those of the copy that is being added.
  DenseMap<Block*, LoopShape> shapes_;
  DenseMap<Block*, TripKind> trips_;
};

}  // namespace

FlowGraph BuildFlowGraph(CoreView& core) { return FlowBuilder(core).Build(); }

}  // namespace tileweave::pto
