#include "compiler/passes/index_analysis.h"

#include <numeric>

#include "compiler/ir/constants.h"
#include "compiler/ir/program.h"
#include "llvm/Support/SaveAndRestore.h"

namespace tileweave::pto {
namespace {

constexpr int kMaxAnalysisDepth = 64;
constexpr size_t kMaxTerms = 8;
// At one end of a loop, before a comparison has settled.
constexpr int64_t kMaxUnsettledTrips = 4;
// Products of two such numbers, and sums of a few of those, do not overflow.
constexpr int64_t kMaxMagnitude = int64_t{1} << 30;

bool IsModest(int64_t number) { return number >= -kMaxMagnitude && number <= kMaxMagnitude; }

// a + factor · b
std::optional<Affine> AddScaled(Affine a, const Affine& b, int64_t factor) {
  a.constant += factor * b.constant;
  for (const auto& [value, coefficient] : b.terms) {
    auto* term = llvm::lower_bound(a.terms, value, [](const auto& entry, Value key) {
      return std::less()(entry.first.getAsOpaquePointer(), key.getAsOpaquePointer());
    });
    if (term == a.terms.end() || term->first != value) term = a.terms.insert(term, {value, 0});
    term->second += factor * coefficient;
  }
  llvm::erase_if(a.terms, [](const auto& term) { return term.second == 0; });
  if (!IsModest(a.constant) || a.terms.size() > kMaxTerms ||
      !llvm::all_of(llvm::make_second_range(a.terms), IsModest))
    return std::nullopt;
  return a;
}

scf::ForOp LoopOf(Value value) {
  const auto argument = dyn_cast<BlockArgument>(value);
  return argument ? dyn_cast<scf::ForOp>(argument.getOwner()->getParentOp()) : nullptr;
}

// Arithmetic in 32 bits or more is taken not to wrap.
bool IsWide(Value value) {
  return value.getType().isIndex() || value.getType().isInteger(32) ||
         value.getType().isInteger(64);
}

}  // namespace

const Affine& IndexAnalysis::AffineOf(Value value) {
  const auto known = affine_.find(value.getAsOpaquePointer());
  if (known != affine_.end()) return known->second;
  const llvm::SaveAndRestore deeper(depth_, depth_ + 1);
  Affine expanded = Expand(value);
  return affine_[value.getAsOpaquePointer()] = std::move(expanded);
}

Affine IndexAnalysis::Expand(Value value) {
  Affine opaque = {0, {{value, 1}}};
  Operation* op = value.getDefiningOp();
  if (op == nullptr || depth_ > kMaxAnalysisDepth || !IsWide(value)) return opaque;
  if (const auto constant = ConstantOf(value))
    return IsModest(*constant) ? Affine{*constant, {}} : opaque;
  if (isa<arith::IndexCastOp, arith::ExtSIOp>(op) && IsWide(op->getOperand(0)))
    return AffineOf(op->getOperand(0));
  if (!isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::MaxSIOp>(op)) return opaque;
  const Affine &a = AffineOf(op->getOperand(0)), &b = AffineOf(op->getOperand(1));
  if (isa<arith::MaxSIOp>(op))
    return b.terms.empty() && b.constant == 0 && IsNonNegative(op->getOperand(0)) ? a : opaque;
  if (!isa<arith::MulIOp>(op))
    return AddScaled(a, b, isa<arith::AddIOp>(op) ? 1 : -1).value_or(opaque);
  if (!a.terms.empty() && !b.terms.empty()) return opaque;
  return (a.terms.empty() ? AddScaled({}, b, a.constant) : AddScaled({}, a, b.constant))
      .value_or(opaque);
}

bool IndexAnalysis::IsNonNegative(Value value, int depth) {
  if (const auto constant = ConstantOf(value)) return *constant >= 0;
  if (depth == 0 || !IsWide(value)) return false;
  if (scf::ForOp loop = LoopOf(value))
    return value == loop.getInductionVar() && IsNonNegative(loop.getLowerBound(), depth - 1);
  Operation* op = value.getDefiningOp();
  const auto holds = [&](Value operand) { return IsNonNegative(operand, depth - 1); };
  if (isa_and_nonnull<BlockIndexOp, BlockCountOp, SubblockIndexOp, SubblockCountOp>(op))
    return true;
  if (isa_and_nonnull<arith::MaxSIOp>(op)) return llvm::any_of(op->getOperands(), holds);
  return isa_and_nonnull<arith::AddIOp, arith::MulIOp, arith::DivSIOp, arith::RemSIOp,
                         arith::MinSIOp, arith::IndexCastOp, arith::ExtSIOp>(op) &&
         llvm::all_of(op->getOperands(), holds);
}

std::optional<IndexAnalysis::Offset> IndexAnalysis::OffsetOf(const Affine& affine, bool from_end) {
  for (const auto& [value, factor] : affine.terms) {
    scf::ForOp loop = LoopOf(value);
    if (!loop || value != loop.getInductionVar()) continue;
    const std::optional<Affine> rest =
        AddScaled(affine, AffineOf(from_end ? loop.getUpperBound() : loop.getLowerBound()), factor);
    if (rest && rest->terms.size() == 1) return Offset{loop, factor, rest->constant};
  }
  return std::nullopt;
}

std::optional<Settling> IndexAnalysis::SettlingOf(Value condition) {
  auto compare = condition.getDefiningOp<arith::CmpIOp>();
  if (!compare || !IsWide(compare.getLhs()) ||
      (compare.getPredicate() >= arith::CmpIPredicate::ult &&
       !(IsNonNegative(compare.getLhs()) && IsNonNegative(compare.getRhs()))))
    return std::nullopt;
  const std::optional<Affine> difference =
      AddScaled(AffineOf(compare.getLhs()), AffineOf(compare.getRhs()), -1);
  const auto outcome = [&](int64_t sign) { return Evaluate(compare, {sign > 0, sign < 0}); };
  for (const bool from_end : {false, true}) {
    std::optional<Offset> offset = difference ? OffsetOf(*difference, from_end) : std::nullopt;
    const int64_t step = offset ? ConstantOf(offset->loop.getStep()).value_or(0) : 0;
    if (!offset || step <= 0 || !IsModest(step) || !IsModest(step * offset->factor)) continue;
    // How far the counter is from the bound in the trip at that end: at least, and at most.
    int64_t near = from_end ? 1 : 0, far = from_end ? step : 0;
    if (const auto trips = TripCount(offset->loop); trips && from_end) {
      near = far = ConstantOf(offset->loop.getUpperBound()).value_or(0) -
                   ConstantOf(offset->loop.getLowerBound()).value_or(0) - (*trips - 1) * step;
    }
    const int64_t slope = from_end ? -offset->factor : offset->factor;
    Settling result = {offset->loop, from_end, {}};
    for (int64_t k = 0; k <= kMaxUnsettledTrips && IsModest(far); ++k) {
      const int64_t a = offset->constant + slope * (near + k * step),
                    b = offset->constant + slope * (far + k * step);
      const bool agree =
          outcome(a) == outcome(b) && ((a < 0) == (b < 0) || outcome(0) == outcome(a));
      result.values.push_back(agree ? outcome(a) : std::nullopt);
      const bool is_past = a != 0 && (a > 0) == (slope > 0);
      if (is_past || (a == 0 && outcome(0) == outcome(slope))) return result;
    }
  }
  return std::nullopt;
}

SmallVector<int64_t, 4> IndexAnalysis::ValuesOf(Value value) {
  if (std::optional<Periodic> periodic = PeriodicOf(value)) return periodic->values;
  const Affine affine = AffineOf(value);
  if (affine.terms.size() != 1) return {};
  const auto [base, factor] = affine.terms[0];
  SmallVector<int64_t, 4> values;
  if (Operation* op = base.getDefiningOp();
      isa_and_nonnull<arith::RemSIOp, arith::RemUIOp, arith::AndIOp>(op)) {
    const int64_t limit = ConstantOf(op->getOperand(1)).value_or(-1);
    if (limit < 0 || limit > kMaxPeriod ||
        (isa<arith::RemSIOp>(op) && !IsNonNegative(op->getOperand(0)) &&
         (factor < 0 || affine.constant >= factor)))
      return {};
    llvm::append_range(values, llvm::seq<int64_t>(isa<arith::AndIOp>(op) ? limit + 1 : limit));
  } else {
    for (const Value origin : Origins(base, kMaxPeriod + 1)) {
      const std::optional<int64_t> constant = ConstantOf(origin);
      if (!constant || !IsModest(*constant) || std::ssize(values) == kMaxPeriod) return {};
      values.push_back(*constant);
    }
  }
  for (int64_t& each : values) each = affine.constant + factor * each;
  return values;
}

std::optional<IndexAnalysis::Counter> IndexAnalysis::CounterOf(Value value, int depth) {
  const Affine affine = AffineOf(value);
  // The distance from a lower bound that is not constant.
  if (std::optional<Offset> offset =
          affine.terms.size() > 1 ? OffsetOf(affine, false) : std::nullopt) {
    const int64_t step = ConstantOf(offset->loop.getStep()).value_or(-1);
    if (offset->constant >= 0 && offset->factor > 0 && step > 0 && IsModest(step) &&
        IsModest(step * offset->factor))
      return Counter{offset->loop, offset->constant, step * offset->factor};
  }
  if (affine.terms.size() != 1 || depth == 0) return std::nullopt;
  const auto [base, factor] = affine.terms[0];
  std::optional<Counter> counter;
  if (scf::ForOp loop = LoopOf(base)) {
    const unsigned number = cast<BlockArgument>(base).getArgNumber();
    std::optional<int64_t> start =
        ConstantOf(number == 0 ? loop.getLowerBound() : loop.getInitArgs()[number - 1]);
    std::optional<int64_t> step = ConstantOf(loop.getStep());
    if (number > 0) {
      const Affine& next = AffineOf(loop.getYieldedValues()[number - 1]);
      step =
          next.terms == Affine{0, {{base, 1}}}.terms ? std::optional(next.constant) : std::nullopt;
    }
    if (start && step && IsModest(*start) && IsModest(*step)) counter = {loop, *start, *step};
  } else if (Operation* op = base.getDefiningOp();
             isa_and_nonnull<arith::DivSIOp, arith::DivUIOp, arith::FloorDivSIOp>(op)) {
    const int64_t divisor = ConstantOf(op->getOperand(1)).value_or(0);
    counter = CounterOf(op->getOperand(0), depth - 1);
    if (std::optional<Offset> offset = OffsetOf(AffineOf(op->getOperand(0)), false);
        offset && offset->factor == 1 && offset->constant == 0 &&
        offset->loop.getStep() == op->getOperand(1)) {
      counter = {offset->loop, 0, 1};
    } else if (counter && divisor > 0 && counter->step % divisor == 0) {
      counter = {counter->loop, counter->start / divisor, counter->step / divisor};
    } else {
      return std::nullopt;
    }
  }
  if (!counter) return std::nullopt;
  counter = {counter->loop, counter->start * factor + affine.constant, counter->step * factor};
  return counter->start >= 0 && counter->step >= 0 && IsModest(counter->start) &&
                 IsModest(counter->step)
             ? counter
             : std::nullopt;
}

std::optional<Periodic> IndexAnalysis::PeriodicOf(Value value) {
  if (const auto known = periodic_.find(value); known != periodic_.end()) return known->second;
  const llvm::SaveAndRestore deeper(depth_, depth_ + 1);
  std::optional<Periodic> found = depth_ > kMaxAnalysisDepth ? std::nullopt : FindPeriod(value);
  return periodic_[value] = std::move(found);
}

// A value that a loop carries and changes by a few ops on itself and constants, such as 1 - x.
std::optional<Periodic> IndexAnalysis::CarriedPeriod(BlockArgument argument) {
  scf::ForOp loop = LoopOf(argument);
  if (!loop || argument.getArgNumber() == 0) return std::nullopt;
  std::optional<int64_t> current = ConstantOf(loop.getInitArgs()[argument.getArgNumber() - 1]);
  const std::function<std::optional<int64_t>(Value, int)> evaluate =
      [&](Value value, int depth) -> std::optional<int64_t> {
    if (value == argument) return current;
    Operation* op = value.getDefiningOp();
    if (op == nullptr || depth == 0) return std::nullopt;
    SmallVector<int64_t, 3> operands;
    for (const Value operand : op->getOperands()) {
      const std::optional<int64_t> known = evaluate(operand, depth - 1);
      if (!known) return std::nullopt;
      operands.push_back(*known);
    }
    return Evaluate(op, operands);
  };
  Periodic result = {loop, {}};
  while (current && std::ssize(result.values) < kMaxPeriod) {
    result.values.push_back(*current);
    current = evaluate(loop.getYieldedValues()[argument.getArgNumber() - 1], 5);
    if (current == result.values[0]) return result;
  }
  return std::nullopt;
}

std::optional<Periodic> IndexAnalysis::FindPeriod(Value value) {
  if (const auto constant = ConstantOf(value)) return Periodic{nullptr, {*constant}};
  Operation* op = value.getDefiningOp();
  if (op == nullptr) return CarriedPeriod(cast<BlockArgument>(value));
  if (!isa<arith::ArithDialect>(op->getDialect())) return std::nullopt;
  if (isa<arith::RemSIOp, arith::RemUIOp, arith::AndIOp>(op)) {
    int64_t modulus = ConstantOf(op->getOperand(1)).value_or(0);
    if (isa<arith::AndIOp>(op))
      modulus = IsModest(modulus) && llvm::isMask_64(modulus) ? modulus + 1 : 0;
    const std::optional<Counter> counter =
        modulus > 0 ? CounterOf(op->getOperand(0)) : std::nullopt;
    if (counter && modulus / std::gcd(counter->step, modulus) <= kMaxPeriod) {
      Periodic result = {counter->loop, {}};
      for (int64_t k = 0; k < modulus / std::gcd(counter->step, modulus); ++k)
        result.values.push_back((counter->start + k * counter->step) % modulus);
      return result;
    }
  }
  SmallVector<Periodic, 3> operands;
  Periodic result;
  size_t period = 1;
  for (const Value operand : op->getOperands()) {
    std::optional<Periodic> known = PeriodicOf(operand);
    if (!known || (known->loop && result.loop && known->loop != result.loop)) return std::nullopt;
    if (known->loop) result.loop = known->loop;
    period = std::lcm(period, known->values.size());
    operands.push_back(*known);
  }
  for (size_t k = 0; k < period; ++k) {
    const auto inputs = llvm::map_to_vector(operands, [&](const Periodic& operand) {
      return operand.values[k % operand.values.size()];
    });
    const std::optional<int64_t> output = Evaluate(op, inputs);
    if (!output || period > kMaxPeriod) return std::nullopt;
    result.values.push_back(*output);
  }
  return result;
}

}  // namespace tileweave::pto
