#include "compiler/ir/program.h"
#include "compiler/to_vpto/dependences.h"
#include "compiler/to_vpto/to_vpto.h"

namespace tileweave::pto {
namespace {

using Order = Dependences::Order;
using Run = std::vector<Operation*>;

// The search is quadratic, so a longer run is cut.
constexpr size_t kLongestRun = 512;

bool MayMove(Operation* op) {
  const RegisterOp own(op);
  return own ? own.work() < Work::kBarrier
             : op->getNumRegions() == 0 && op->getNumResults() > 0 && mlir::isMemoryEffectFree(op);
}

std::vector<Run> RunsOf(Operation* scope) {
  std::vector<Run> runs;
  for (Operation* op : Descendants(scope)) {
    if (!MayMove(op)) continue;
    if (runs.empty() || runs.back().back() != op->getPrevNode() ||
        runs.back().size() == kLongestRun)
      runs.emplace_back();
    runs.back().push_back(op);
  }
  std::erase_if(runs, [](const Run& run) {
    return llvm::none_of(run, [](Operation* op) { return !!RegisterOp(op); });
  });
  return runs;
}

// Its operands take no vector register.
bool IsCheap(Operation* op) {
  const RegisterOp own(op);
  return own && (own.work() == Work::kBroadcast || own.work() == Work::kIota) &&
         IsScalar(own["x"].getType());
}

// The scheduled order, unless that is slower, or needs registers that are not there.
Order Best(const Dependences& graph) {
  Order before = graph.AsWritten(), after = graph.Scheduled();
  const Pressure had = graph.Peak(before), has = graph.Peak(after);
  const bool fits = has.vectors <= std::max(had.vectors, kVectorRegisters) &&
                    has.predicates <= std::max(had.predicates, kPredicateRegisters);
  return fits && graph.Cycles(after).back() < graph.Cycles(before).back() ? after : before;
}

class RegionScheduler {
 public:
  RegionScheduler(Operation* scope, Run run, const ScheduleOptions& options)
      : scope_(scope), run_(std::move(run)), options_(options) {}
  std::string Schedule(int number);

  std::array<int, 2> cycles = {};
  // Producers that copies have replaced. Other runs may still name them.
  SmallVector<Operation*> replaced;

 private:
  std::string Recompute(int peak);
  static std::string Trace(const Dependences& graph, const Order& order);

  Operation* scope_;
  Run run_;
  const ScheduleOptions& options_;
};

// Each user gets a copy of its cheap producers, just in front of it.
std::string RegionScheduler::Recompute(int peak) {
  SmallVector<std::pair<mlir::OpOperand*, Value>> changed;
  Run longer;
  for (Operation* op : run_) {
    for (mlir::OpOperand& operand : op->getOpOperands()) {
      Operation* producer = operand.get().getDefiningOp();
      if (!IsCheap(producer) || !scope_->isAncestor(producer)) continue;
      changed.emplace_back(&operand, operand.get());
      operand.set(longer.emplace_back(OpBuilder(op).clone(*producer))->getResult(0));
    }
    longer.push_back(op);
  }
  if (changed.empty()) return "nothing is cheap to recompute";
  const Dependences graph(scope_, longer);
  const Pressure lower = graph.Peak(Best(graph));
  const bool helps = lower.vectors < peak && lower.Fits();
  for (const auto& [operand, old] : changed) {
    Operation* copy = operand->get().getDefiningOp();
    if (helps) replaced.push_back(old.getDefiningOp());
    if (helps) continue;
    operand->set(old);
    copy->erase();
  }
  if (helps) run_ = longer;
  return fmt::format("recomputing {} values gives {} vectors and {} predicates, so it is {}",
                     changed.size(), lower.vectors, lower.predicates,
                     helps ? "kept" : "rolled back");
}

std::string RegionScheduler::Trace(const Dependences& graph, const Order& order) {
  std::string text;
  for (const auto [i, cycle] : llvm::zip(order, graph.Cycles(order))) {
    const Dependences::Node& node = graph.nodes()[i];
    text += fmt::format("  cycle {:4}: #{} {}, line {}", cycle, i,
                        node.op->getName().getStringRef(), LineOf(node.op));
    for (const auto& edge : node.edges)
      text += fmt::format("; {} #{} +{}", edge.kind, edge.from, edge.latency);
    text += '\n';
  }
  return text;
}

std::string RegionScheduler::Schedule(int number) {
  Dependences graph(scope_, run_);
  const Pressure had = graph.Peak(graph.AsWritten());
  cycles[0] = graph.Cycles(graph.AsWritten()).back();
  Order order = Best(graph);
  std::string remark;
  if (const int peak = graph.Peak(order).vectors; peak > kVectorRegisters && options_.recomputes) {
    remark = "  " + Recompute(peak) + '\n';
    order = Best(graph = Dependences(scope_, run_));
  }
  cycles[1] = graph.Cycles(order).back();
  std::map<StringRef, int> edges;
  std::array<int, 4> ports = {};
  int path = 0;
  for (const Dependences::Node& node : graph.nodes()) {
    for (const auto& edge : node.edges) ++edges[edge.kind];
    ++ports[static_cast<int>(node.port)];
    path = std::max(path, node.height);
  }
  const Pressure has = graph.Peak(order);
  if (!has.Fits())
    mlir::emitWarning(
        run_[0]->getLoc(),
        fmt::format("this region needs {} vectors and {} predicates at once, of {} "
                    "and {}, so some will be kept in memory",
                    has.vectors, has.predicates, kVectorRegisters, kPredicateRegisters));
  std::string text = fmt::format(
      "region {} of @{}, line {}: {} ops\n  dependences: {} data, {} memory, {} mask\n  critical "
      "path: {} cycles\n"
      "  resources: {} compute, {} load, {} store\n  registers: {} vectors and {} predicates, then "
      "{} and {}\n{}  cycles: {}, then {}\n",
      number, scope_->getParentOfType<func::FuncOp>().getSymName(), LineOf(run_[0]), run_.size(),
      edges["data"], edges["memory"], edges["mask"], path, ports[1], ports[2], ports[3],
      had.vectors, had.predicates, has.vectors, has.predicates, remark, cycles[0], cycles[1]);
  if (options_.traces) text += Trace(graph, order);
  Block* block = run_[0]->getBlock();
  const Block::iterator end = std::next(run_.back()->getIterator());
  for (const int i : order) run_[i]->moveBefore(block, end);
  return text;
}

}  // namespace

std::string Schedule(ModuleOp top, const ScheduleOptions& options) {
  std::string report;
  std::array<int, 2> cycles = {};
  int count = 0;
  llvm::SetVector<Operation*> replaced;
  for (Operation* scope : Descendants(top)) {
    if (!isa<VectorScopeOp, StrictScopeOp>(scope)) continue;
    for (Run& run : RunsOf(scope)) {
      RegionScheduler region(scope, std::move(run), options);
      report += region.Schedule(count++);
      cycles = {cycles[0] + region.cycles[0], cycles[1] + region.cycles[1]};
      replaced.insert(region.replaced.begin(), region.replaced.end());
    }
  }
  for (Operation* op : replaced) {
    if (op->use_empty()) op->erase();
  }
  return report + fmt::format("{} regions, each run once: {} modelled cycles, then {}\n", count,
                              cycles[0], cycles[1]);
}

}  // namespace tileweave::pto
