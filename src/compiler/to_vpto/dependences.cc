#include "compiler/to_vpto/dependences.h"

#include "compiler/ir/constants.h"
#include "compiler/ir/register_types.h"

namespace tileweave::pto {
namespace {

// Registers that stay free for what the next op makes.
constexpr int kMargin = 2;

Port PortOf(const RegisterOp& op) {
  if (!op || op.record().latency[0] == 0) return Port::kNone;
  if (op.work() < Work::kLayout) return Port::kCompute;
  return op["x"] || op.work() == Work::kStream ? Port::kStore : Port::kLoad;
}

// The bytes that a plain access may touch, from a constant address and terms that are not constant.
struct Span {
  SmallVector<std::pair<const void*, int64_t>> terms;
  int64_t begin = 0;
};

std::optional<Span> SpanOf(const RegisterOp& op) {
  if (op.record().name != "vlds" && op.record().name != "vsts") return std::nullopt;
  Span span;
  const auto add = [&](Value value, int64_t factor) {
    const std::optional<int64_t> constant = ConstantOf(value);
    constant ? (void)(span.begin += static_cast<int32_t>(*constant) * factor)
             : span.terms.push_back({value.getAsOpaquePointer(), factor});
  };
  Value pointer = op["base"];
  if (op.op()->getNumResults() == (op["x"] ? 0 : 1))
    add(op["offset"], Bytes(ElementOf(pointer.getType())));
  for (auto moved = pointer.getDefiningOp<AddPtrOp>(); moved;
       moved = (pointer = moved.getSource()).getDefiningOp<AddPtrOp>())
    add(moved.getOffset(), Bytes(ElementOf(pointer.getType())));
  auto made = pointer.getDefiningOp<CastPtrOp>();
  add(made ? made.getSource() : pointer, 1);
  return span;
}

bool AreApart(const std::optional<Span>& a, const std::optional<Span>& b) {
  // A load that takes every second element reads two registers' bytes.
  return a && b && a->terms == b->terms && std::abs(a->begin - b->begin) >= 2 * kRegisterBytes;
}

void Count(Pressure& pressure, Value value, int change) {
  (cast<RegisterType>(value.getType()).IsMask() ? pressure.predicates : pressure.vectors) += change;
}

// The ports of one cycle.
struct Issue {
  bool Takes(Port port) const {
    return port == Port::kNone ||
           (port == Port::kCompute ? !computes : moves < 2 && !(stores && port == Port::kStore));
  }
  void Add(Port port) {
    computes |= port == Port::kCompute;
    stores |= port == Port::kStore;
    moves += port == Port::kLoad || port == Port::kStore;
  }
  int cycle = 0, moves = 0;
  bool computes = false, stores = false;
};

int ReadyAt(const Dependences::Node& node, const Issue& issue, ArrayRef<int> started) {
  int cycle = issue.cycle + !issue.Takes(node.port);
  for (const auto& edge : node.edges) cycle = std::max(cycle, started[edge.from] + edge.latency);
  return cycle;
}

int Start(const Dependences::Node& node, Issue& issue, ArrayRef<int> started) {
  if (const int cycle = ReadyAt(node, issue, started); cycle > issue.cycle) issue = {cycle};
  issue.Add(node.port);
  return issue.cycle;
}

}  // namespace

Dependences::Dependences(Operation* scope, ArrayRef<Operation*> ops) {
  DenseMap<Operation*, int> index;
  SmallVector<std::pair<int, std::optional<Span>>> accesses;
  for (Operation* raw : ops) {
    const RegisterOp op(raw);
    const int latency = op ? op.record().latency[op.Vector() && op.Vector().getWidth() < 4] : 0;
    Node node = {raw, PortOf(op), latency, {}, latency};
    const auto follow = [&](Value value, StringRef kind) {
      if (const auto found = index.find(value.getDefiningOp()); found != index.end())
        node.edges.push_back(
            {found->second, kind == "data" ? nodes_[found->second].latency : 0, kind});
    };
    for (const Value operand : raw->getOperands()) follow(operand, "data");
    // The simulator tells the lanes that a load is for by the masks that are there by then.
    for (Operation* user : raw->getUsers()) {
      if (const RegisterOp other(user); node.port == Port::kLoad && other && other["mask"])
        follow(other["mask"], "mask");
    }
    const bool has_state = op && op.work() == Work::kSqueeze;
    if (node.port >= Port::kLoad || has_state) {
      const std::optional<Span> span = SpanOf(op);
      for (const auto& [other, theirs] : accesses) {
        if ((node.port != Port::kLoad || nodes_[other].port != Port::kLoad) &&
            !AreApart(span, theirs))
          node.edges.push_back({other, 0, "memory"});
      }
      accesses.emplace_back(nodes_.size(), span);
    }
    index[raw] = nodes_.size();
    nodes_.push_back(std::move(node));
  }
  for (const Node& node : llvm::reverse(nodes_)) {
    for (const Edge& edge : node.edges)
      nodes_[edge.from].height = std::max(nodes_[edge.from].height, edge.latency + node.height);
  }
  FindLives(scope);
}

void Dependences::FindLives(Operation* scope) {
  Operation *first = nodes_.front().op, *last = nodes_.back().op;
  const auto is_inside = [&](Operation* op) {
    return op->getBlock() == first->getBlock() && !op->isBeforeInBlock(first) &&
           !last->isBeforeInBlock(op);
  };
  // Whether the use can come after these ops, without the value being made anew.
  const auto is_later = [&](Value value, Operation* user) {
    for (Operation* at = last;; at = at->getParentOp()) {
      Operation* beside = at->getBlock()->findAncestorOpInBlock(*user);
      if (beside && at->isBeforeInBlock(beside)) return true;
      if (at->getBlock() == value.getParentBlock()) return false;
      if (isa<scf::ForOp, scf::WhileOp>(at->getParentOp()) &&
          at->getParentOp()->isProperAncestor(user))
        return true;
    }
  };
  const auto note = [&](Value value, bool is_earlier) {
    if (!isa<RegisterType>(value.getType())) return;
    Life life;
    for (Operation* user : value.getUsers()) {
      life.uses += is_inside(user);
      life.goes_on |= is_later(value, user);
    }
    lives_[value] = life;
    if (is_earlier && (life.uses > 0 || life.goes_on)) Count(at_start_, value, 1);
  };
  for (Operation* at = first; at != scope; at = at->getParentOp()) {
    for (const Value argument : at->getBlock()->getArguments()) note(argument, true);
    for (Operation* op = at->getPrevNode(); op != nullptr; op = op->getPrevNode()) {
      for (const Value result : op->getResults()) note(result, true);
    }
  }
  for (const Node& node : nodes_) {
    for (const Value result : node.op->getResults()) note(result, false);
  }
}

// A result may take the register of an operand that ends there.
Pressure Dependences::Step(Operation* op, DenseMap<Value, Life>& lives, Pressure& now) {
  for (const Value operand : op->getOperands()) {
    if (const auto life = lives.find(operand);
        life != lives.end() && --life->second.uses == 0 && !life->second.goes_on)
      Count(now, operand, -1);
  }
  Pressure during = now;
  for (const Value result : op->getResults()) {
    if (!lives.contains(result)) continue;
    Count(during, result, 1);
    Count(now, result, lives[result].uses > 0 || lives[result].goes_on);
  }
  return during;
}

Pressure Dependences::Peak(const Order& order) const {
  DenseMap<Value, Life> lives = lives_;
  Pressure now = at_start_, peak = now;
  for (const int i : order) {
    const Pressure during = Step(nodes_[i].op, lives, now);
    peak = {std::max(peak.vectors, during.vectors), std::max(peak.predicates, during.predicates)};
  }
  return peak;
}

Dependences::Order Dependences::AsWritten() const {
  return {llvm::seq<int>(nodes_.size()).begin(), llvm::seq<int>(nodes_.size()).end()};
}

std::vector<int> Dependences::Cycles(const Order& order) const {
  std::vector<int> started(nodes_.size()), cycles;
  Issue issue;
  int end = 0;
  for (const int i : order) {
    cycles.push_back(started[i] = Start(nodes_[i], issue, started));
    end = std::max(end, started[i] + nodes_[i].latency);
  }
  cycles.push_back(end);
  return cycles;
}

Dependences::Order Dependences::Scheduled() const {
  std::vector<int> started(nodes_.size(), -1);
  DenseMap<Value, Life> lives = lives_;
  Pressure now = at_start_;
  Issue issue;
  Order order;
  while (order.size() < nodes_.size()) {
    // When registers run short, the order of the text, which is known to get by, goes on.
    const bool is_tight =
        now.vectors + kMargin >= kVectorRegisters || now.predicates + 1 >= kPredicateRegisters;
    std::tuple<int, int, int> best = {INT_MAX, 0, 0};
    for (const auto [i, node] : llvm::enumerate(nodes_)) {
      if (started[i] >= 0 ||
          llvm::any_of(node.edges, [&](const Edge& edge) { return started[edge.from] < 0; }))
        continue;
      best = std::min<std::tuple<int, int, int>>(best,
                                                 {ReadyAt(node, issue, started), -node.height, i});
      if (is_tight) break;
    }
    const int chosen = order.emplace_back(std::get<2>(best));
    started[chosen] = Start(nodes_[chosen], issue, started);
    Step(nodes_[chosen].op, lives, now);
  }
  return order;
}

}  // namespace tileweave::pto
