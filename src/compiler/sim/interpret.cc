// Control flow and scalar arithmetic.
#include <cmath>

#include "compiler/ir/constants.h"
#include "compiler/sim/core.h"

namespace tileweave::pto {
namespace {

// So that a core that spins on memory lets the others run.
constexpr int kStepsInTurn = 200'000;

unsigned BitsOf(Type type) { return type.isIndex() ? 64 : type.getIntOrFloatBitWidth(); }

uint64_t Unsigned(int64_t value, Type type) { return value & (UINT64_MAX >> (64 - BitsOf(type))); }

double Rounded(double value, Element element) {
  return DecodeElement(EncodeElement(value, element), element);
}

// Only a program for a CPU has these.
double CalculateMath(Operation* op, double x, double y) {
  using Function = double (*)(double);
  static const llvm::StringMap<Function> kFunctions = {
      {"absf", std::fabs},   {"ceil", std::ceil}, {"cos", std::cos},
      {"erf", std::erf},     {"exp", std::exp},   {"exp2", std::exp2},
      {"floor", std::floor}, {"log", std::log},   {"roundeven", std::nearbyint},
      {"sin", std::sin},     {"sqrt", std::sqrt}, {"tanh", std::tanh}};
  if (op->getName().stripDialect() == "powf") return std::pow(x, y);
  const Function function = kFunctions.lookup(op->getName().stripDialect());
  Expect(function != nullptr, op, "this op cannot be simulated");
  return function(x);
}

}  // namespace

DecodedOp::DecodedOp(Operation* op, const Machine& machine) : instruction(op), on_registers(op) {
  only_looks =
      !isa<PtoDialect>(op->getDialect()) || mlir::isPure(op) || isa<FenceOp>(op) || BarrierOf(op);
  if (op->hasTrait<mlir::OpTrait::IsTerminator>()) {
    kind = Kind::kTerminator;
  } else if (op->getNumRegions() > 0 || isa<func::CallOp>(op)) {
    kind = Kind::kBranch;
  } else if (!isa<PtoDialect>(op->getDialect())) {
    kind = Kind::kScalar;
  } else if (on_registers) {
    kind = Kind::kRegister;
  } else if (instruction) {
    kind = Kind::kInstruction;
    route = RunsOnDma(instruction, machine.arch) ? Route{kDma, kDma}
                                                 : instruction.RouteOn(machine.arch);
    only_looks |= instruction.Is(Family::kSetup) || instruction.Is(Family::kIdentity) ||
                  (instruction.Is(Family::kAwait) && !machine.signals_come) ||
                  (instruction.Is(Family::kScalarLoad) && machine.has_data);
    needed_core = instruction.NeededCore();
  } else if (const std::optional<FlagUse> use = FlagUseOf(op)) {
    kind = Kind::kFlag;
    flag = *use;
  }
}

SimCore::SimCore(Machine& machine, const Identity& identity, func::FuncOp function,
                 ArrayRef<Datum> arguments)
    : machine_(machine), id_(identity) {
  known_.fill(Clock(id_.index));
  Enter(function.front(), arguments);
  op_ = function;
  // A function that takes tiles is a part of a kernel. They get places beyond its own.
  std::array<int64_t, kNumSpaces> top = {};
  for (const Value argument : function.getArguments()) {
    const auto type = dyn_cast<TileType>(argument.getType());
    if (!type) continue;
    TileHandle tile = NewTile(type);
    int64_t& next = top[static_cast<int>(type->space)];
    tile.memory = MemoryFor(type);
    tile.address = tile.memory->limit + next;
    next += llvm::alignTo(tile.layout.bytes, 512);
    values_[argument] = Datum::Holding(tile);
  }
}

std::string SimCore::Name() const {
  SmallVector<std::string> parts;
  if (machine_.options.ranks > 1) parts.push_back(fmt::format("rank {}", id_.rank));
  if (machine_.options.blocks > 1) parts.push_back(fmt::format("block {}", id_.block));
  if (id_.kind == Core::kVector && machine_.vector_cores > 1) {
    parts.push_back(fmt::format("vector core {}", id_.subblock));
  } else if (parts.empty() || machine_.cube_cores + machine_.vector_cores > 1) {
    parts.push_back(id_.kind == Core::kAny ? "the core"
                                           : fmt::format("the {} core", pto::Name(id_.kind)));
  }
  return llvm::join(parts, ", ");
}

bool SimCore::Run(bool released) {
  progressed_ = false;
  released_ = released;
  for (int step = 0; step < kStepsInTurn && !done() && Step(); ++step) {
    progressed_ = true;
    if (++machine_.steps <= machine_.options.max_steps) continue;
    const bool polls = last_poll_.step > last_change_ && last_change_ < machine_.steps / 2;
    throw Refusal{
        op_->getLoc(),
        fmt::format("the step limit is reached: {} is still running here after {} steps. {}",
                    Name(), machine_.options.max_steps,
                    polls ? "It may hang: for most of them it has only polled, lately for " +
                                last_poll_.Describe()
                          : "If the kernel needs more, raise --max-steps")};
  }
  return progressed_;
}

SmallVector<Datum> SimCore::Passed(ValueRange values) const {
  return llvm::map_to_vector(values, [&](Value value) {
    const Datum& datum = (*this)[value];
    const auto* tile = std::get_if<TileHandle>(datum.object.get());
    return tile != nullptr ? Datum::Holding(*tile) : datum;
  });
}

int64_t SimCore::Integer(Value value) {
  const Datum& datum = (*this)[value];
  if (datum.tag == kDefined) return datum.integer;
  machine_.findings.ReportUndefined(datum.tag, op_, "an address or a branch");
  throw Halt();
}

double SimCore::Number(Value value) const {
  const Datum& datum = (*this)[value];
  if (datum.tag != kDefined) return internal::Undefined(datum.tag);
  const Type type = value.getType();
  if (!type.isIntOrIndex()) return datum.real;
  return type.isUnsignedInteger() ? static_cast<double>(Unsigned(datum.integer, type))
                                  : static_cast<double>(datum.integer);
}

double SimCore::NumberAs(Value value, Element element) const {
  const Narrowing as_cast = {IsInteger(element) ? internal::RoundTo::kZero
                                                : internal::RoundTo::kNearestEven};
  return internal::IfDefined(
      [&](double x) { return DecodeElement(EncodeElement(x, element, as_cast), element); },
      Number(value));
}

void SimCore::SetNumber(Value result, double number) {
  const Type type = result.getType();
  Datum& datum = values_[result] = {.tag = internal::TagOf(number)};
  if (type.isIntOrIndex()) {
    datum.integer = Wrap(EncodeElement(number, number < 0 ? Element::kI64 : Element::kU64,
                                       {internal::RoundTo::kZero}),
                         type);
  } else {
    datum.real = Rounded(number, ElementOf(type));
  }
}

void SimCore::Enter(Block& block, ArrayRef<Datum> arguments) {
  for (const auto [argument, datum] : llvm::zip(block.getArguments(), arguments))
    values_[argument] = datum;
  frames_.push_back({&block, block.begin()});
}

// Whether the next trip of an scf.while would be the same as the last, until another core acts.
bool SimCore::Spins(Operation* terminator) {
  auto loop = dyn_cast<scf::WhileOp>(terminator->getParentOp());
  if (!loop || !isa<scf::YieldOp>(terminator)) return false;
  const auto same = [&](Value next, Value last) {
    const Datum &a = (*this)[next], &b = (*this)[last];
    return a.integer == b.integer && a.real == b.real && !a.object && !b.object;
  };
  const bool polls = last_poll_.step >= trips_[loop].steps;
  if (std::exchange(trips_[loop].changes, machine_.changes) != machine_.changes ||
      !std::ranges::equal(llvm::to_vector(terminator->getOperands()), loop.getBeforeArguments(),
                          same)) {
    trips_[loop].steps = machine_.steps;
    return false;
  }
  Expect(polls, loop, "each trip is the same as the last, so the loop would never end{}",
         machine_.has_data ? "" : " with the values that are made up; give arrays with --arg");
  op_ = loop;
  return !Wait(last_poll_.Describe());
}

void SimCore::Leave(Operation* terminator) {
  SmallVector<Datum> passed = Passed(terminator->getOperands());
  frames_.pop_back();
  if (frames_.empty()) return CheckFlagsAtExit();
  Operation* owner = &*std::prev(frames_.back().next);
  if (auto loop = dyn_cast<scf::ForOp>(owner)) {
    int64_t next = 0;
    if (!llvm::AddOverflow((*this)[loop.getInductionVar()].integer, Integer(loop.getStep()),
                           next) &&
        next < Integer(loop.getUpperBound())) {
      passed.insert(passed.begin(), {next});
      return Enter(*loop.getBody(), passed);
    }
  } else if (auto repeat = dyn_cast<scf::WhileOp>(owner)) {
    if (isa<scf::YieldOp>(terminator)) return Enter(*repeat.getBeforeBody(), passed);
    passed.erase(passed.begin());
    if (Integer(terminator->getOperand(0)) != 0) return Enter(*repeat.getAfterBody(), passed);
  }
  for (const auto [result, datum] : llvm::zip(owner->getResults(), passed)) values_[result] = datum;
}

void SimCore::Branch(Operation* op) {
  const auto runs_here = [&](Operation* code) {
    return id_.kind == Core::kAny || CoreOf(code) == Core::kAny || CoreOf(code) == id_.kind;
  };
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    SmallVector<Datum> arguments = Passed(loop.getInitArgs());
    const int64_t first = Integer(loop.getLowerBound());
    if (first < Integer(loop.getUpperBound())) {
      Expect(Integer(loop.getStep()) > 0, op, "the step is {}, so the loop would never end",
             Integer(loop.getStep()));
      arguments.insert(arguments.begin(), {first});
      return Enter(*loop.getBody(), arguments);
    }
    for (const auto [result, datum] : llvm::zip(op->getResults(), arguments))
      values_[result] = datum;
  } else if (auto call = dyn_cast<func::CallOp>(op)) {
    func::FuncOp callee = machine_.functions.Callee(call);
    Expect(!callee.isExternal() || !machine_.has_data, op,
           "@{} has no body in this file, so it cannot be simulated", call.getCallee());
    if (!callee.isExternal() && runs_here(callee))
      return Enter(callee.front(), Passed(call.getOperands()));
    for (const Value result : op->getResults()) values_[result] = {};
  } else if (auto cases = dyn_cast<scf::IndexSwitchOp>(op)) {
    const size_t index =
        llvm::find(cases.getCases(), Integer(cases.getArg())) - cases.getCases().begin();
    Enter(index < cases.getNumCases() ? cases.getCaseBlock(index) : cases.getDefaultBlock(), {});
  } else if (isa<scf::IfOp>(op)) {
    Region& arm = op->getRegion(Integer(op->getOperand(0)) != 0 ? 0 : 1);
    if (!arm.empty()) Enter(arm.front(), {});
  } else if (runs_here(op)) {
    if (isa<VectorScopeOp, StrictScopeOp>(op)) Known(Pipe::kV) = Drained(Pipe::kV);
    if (isa<scf::WhileOp>(op)) trips_[op] = {machine_.steps, machine_.changes};
    Enter(op->getRegion(0).front(), Passed(op->getOperands()));
  }
}

double SimCore::CalculateFloat(Operation* op) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return cast<mlir::FloatAttr>(constant.getValue()).getValueAsDouble();
  const Value first = op->getOperand(0);
  const double x = Number(first), y = Number(op->getOperands().back());
  if (isa<arith::UIToFPOp>(op))
    return static_cast<double>(Unsigned((*this)[first].integer, first.getType()));
  if (isa<arith::SIToFPOp>(op) && first.getType().isInteger(1)) return -x;
  if (auto compare = dyn_cast<arith::CmpFOp>(op))
    return arith::applyCmpPredicate(compare.getPredicate(), llvm::APFloat(x), llvm::APFloat(y));
  if (isa<arith::MaxNumFOp, arith::MinNumFOp>(op))
    return isa<arith::MaxNumFOp>(op) ? std::fmax(x, y) : std::fmin(x, y);
  const StringRef name = op->getName().stripDialect();
  if (op->getName().getDialectNamespace() == "math") return CalculateMath(op, x, y);
  if (op->getNumOperands() == 1) return isa<arith::NegFOp>(op) ? -x : x;
  return internal::FindScalarFunction(name == "remf" ? "fmod" : name.take_front(3)).real(x, y, 0);
}

void SimCore::Calculate(Operation* op) {
  const Value result = op->getResult(0);
  const Type type = result.getType();
  if (isa<arith::SelectOp>(op)) {
    Datum chosen = Passed(op->getOperand((*this)[op->getOperand(0)].integer != 0 ? 1 : 2))[0];
    chosen.tag = std::max(chosen.tag, (*this)[op->getOperand(0)].tag);
    values_[result] = chosen;
    return;
  }
  if (!IsScalar(type) || !(isa<arith::ArithDialect>(op->getDialect()) || op->getNumOperands() > 0))
    return Return(0);
  SmallVector<int64_t, 2> integers;
  uint8_t tag = kDefined;
  for (const Value operand : op->getOperands()) {
    integers.push_back((*this)[operand].integer);
    tag = std::max(tag, (*this)[operand].tag);
  }
  const Type from = op->getNumOperands() > 0 ? op->getOperand(0).getType() : type;
  if (op->getNumResults() == 2) {
    const auto wide = [&](int64_t value) {
      return llvm::APInt(BitsOf(from), value).sext(128) &
             (isa<arith::MulSIExtendedOp>(op) ? llvm::APInt::getAllOnes(128)
                                              : llvm::APInt::getLowBitsSet(128, BitsOf(from)));
    };
    const llvm::APInt whole = isa<arith::AddUIExtendedOp>(op)
                                  ? wide(integers[0]) + wide(integers[1])
                                  : wide(integers[0]) * wide(integers[1]);
    Return(Wrap(whole.trunc(64).getSExtValue(), type));
    values_[op->getResult(1)] = {
        Wrap(whole.lshr(BitsOf(from)).trunc(64).getSExtValue(), op->getResult(1).getType()), 0,
        tag};
  } else if (isa<mlir::UnrealizedConversionCastOp>(op)) {
    Return(Wrap(from.isUnsignedInteger() ? Unsigned(integers[0], from) : integers[0], type));
  } else if (type.isIntOrIndex() && from.isIntOrIndex()) {
    const std::optional<int64_t> value = Evaluate(op, integers);
    // The divisor or the shift alone is to blame, but for the least number divided by -1.
    Expect(value || tag != kDefined ||
               !IsDecided(op->getOperands().take_back(llvm::is_contained(integers, -1) ? 2 : 1)),
           op, "its result is undefined for {}", fmt::join(integers, " and "));
    Return(value.value_or(0));
  } else if (isa<arith::BitcastOp>(op)) {
    const uint64_t bits = from.isIntOrIndex()
                              ? Unsigned(integers[0], from)
                              : EncodeElement((*this)[op->getOperand(0)].real, ElementOf(from));
    values_[result] = type.isIntOrIndex() ? Datum{Wrap(bits, type)}
                                          : Datum{0, DecodeElement(bits, ElementOf(type))};
  } else {
    SetNumber(result, CalculateFloat(op));
  }
  values_[result].tag = tag;
}

bool SimCore::Step() {
  Frame& frame = frames_.back();
  // A section has no terminator.
  if (frame.next == frame.block->end()) {
    frames_.pop_back();
    return true;
  }
  op_ = &*frame.next++;
  const auto [entry, is_new] = machine_.decoded.try_emplace(op_, op_, machine_);
  const DecodedOp& decoded = entry->second;
  ++entry->second.runs;
  bool ran = true;
  switch (decoded.kind) {
    case DecodedOp::Kind::kTerminator:
      ran = !Spins(op_);
      if (ran) Leave(op_);
      break;
    case DecodedOp::Kind::kBranch:
      Branch(op_);
      break;
    case DecodedOp::Kind::kScalar:
      Calculate(op_);
      break;
    case DecodedOp::Kind::kInstruction:
      if (BlankTiles& blanks = machine_.findings.blank_tiles;
          !machine_.has_data && (is_new || !blanks.empty()) &&
          (id_.kind == Core::kAny || decoded.needed_core == id_.kind) &&
          frames_.front().block->getParentOp()->isAncestor(op_)) {
        blanks.Follow(machine_, decoded.instruction,
                      [&](Value value) -> const Datum& { return (*this)[value]; });
      }
      ran = Execute(decoded);
      break;
    case DecodedOp::Kind::kRegister:
      registers_.Run(decoded.on_registers);
      break;
    case DecodedOp::Kind::kFlag:
      UseFlag(decoded.flag);
      break;
    case DecodedOp::Kind::kOther:
      ran = MakeHandle(op_) || Synchronize(op_);
  }
  if (!ran) --frame.next;
  if (ran && !decoded.only_looks) {
    ++machine_.changes;
    last_change_ = machine_.steps;
  }
  return ran;
}

}  // namespace tileweave::pto
