#include "compiler/ir/instruction.h"

namespace tileweave::pto {
namespace {

Pipe PipeNamed(StringRef name) {
  int pipe = 0;
  while (pipe < kNumPipes && StringRef(Name(static_cast<Pipe>(pipe))) != name) ++pipe;
  return static_cast<Pipe>(pipe);
}

bool IsIn(Value value, StringRef space) {
  if (space.empty()) return true;
  if (!value) return false;
  const auto tile = dyn_cast<TileType>(value.getType());
  if (space == "scales")
    return tile && tile->space == Space::kScaling &&
           (tile->HoldsMxScales() || ElementOf(tile) == Element::kE8M0);
  return StringRef(Name(SpaceOf(value.getType()))) == space;
}

}  // namespace

Route RouteNamed(StringRef text) {
  const auto [first, last] = text.split('>');
  return {PipeNamed(first), PipeNamed(last.empty() ? first : last)};
}

mlir::OperandRange Instruction::Slot(size_t index) const {
  // Most ops have only the operands that they must. That spares the generated code, which is built
  // without optimisation.
  size_t required = 0, before = 0;
  for (size_t i = 0; i < spec_->slots.size(); ++i) {
    if (i == index) before = required;
    required += spec_->slots[i].arity == Arity::kOne ? 1 : 0;
  }
  if (op()->getNumOperands() != required) return InstructionOp(op_).getSlot(index);
  return op()->getOperands().slice(before, spec_->slots[index].arity == Arity::kOne ? 1 : 0);
}

ValueRange Instruction::Operands(std::string_view slot) const {
  const auto slots = spec().slots;
  const auto found = std::ranges::find(slots, slot, &SlotSpec::name);
  return found == slots.end() ? ValueRange() : ValueRange(Slot(found - slots.begin()));
}

Value Instruction::operator[](std::string_view slot) const {
  const ValueRange operands = Operands(slot);
  return operands.empty() ? Value() : operands[0];
}

TileType Instruction::Tile(std::string_view slot) const {
  const Value value = (*this)[slot];
  return value ? dyn_cast<TileType>(value.getType()) : TileType();
}

Value Instruction::Destination() const {
  for (const auto [i, slot] : llvm::enumerate(spec().slots)) {
    if (slot.IsOutput() && !Slot(i).empty()) return Slot(i)[0];
  }
  if (op()->getNumResults() > 0) return op()->getResult(0);
  return op()->getNumOperands() > 0 ? op()->getOperand(0) : Value();
}

void Instruction::SetOptional(std::string_view slot, Value value) const {
  const auto slots = spec().slots;
  const size_t index = std::ranges::find(slots, slot, &SlotSpec::name) - slots.begin();
  SmallVector<int32_t> sizes;
  unsigned position = 0;
  for (size_t i = 0; i < slots.size(); ++i) {
    sizes.push_back(i == index ? 1 : Slot(i).size());
    if (i < index) position += sizes.back();
  }
  op()->insertOperands(position, value);
  if (op()->hasTrait<mlir::OpTrait::AttrSizedOperandSegments>()) {
    op()->setAttr("operandSegmentSizes", mlir::DenseI32ArrayAttr::get(op()->getContext(), sizes));
  }
}

const OptionSpec* Instruction::FindOption(StringRef name) const {
  const auto options = spec().options;
  const auto found = std::ranges::find(options, std::string_view(name), &OptionSpec::name);
  return found == options.end() ? nullptr : &*found;
}

StringRef Instruction::Text(StringRef option) const {
  const OptionSpec* known = FindOption(option);
  if (known == nullptr) return "";
  const Attribute attr = op()->getAttr(option);
  if (auto choice = dyn_cast_or_null<ChoiceAttr>(attr)) return choice.text();
  if (auto text = dyn_cast_or_null<mlir::StringAttr>(attr)) return text;
  return known->fallback;
}

int64_t Instruction::Integer(StringRef option) const {
  const OptionSpec* known = FindOption(option);
  if (known == nullptr) return 0;
  if (auto attr = op()->getAttrOfType<mlir::IntegerAttr>(option)) return IntegerOf(attr);
  int64_t value = 0;
  return StringRef(known->fallback).getAsInteger(10, value) ? 0 : value;
}

bool Instruction::IsSet(StringRef option) const {
  const OptionSpec* known = FindOption(option);
  if (known == nullptr || !op()->getAttr(option)) return false;
  if (known->kind == "bool") return Integer(option) != 0;
  if (known->kind == "integer") return std::to_string(Integer(option)) != known->fallback;
  return known->kind == "epilogue" || Text(option) != StringRef(known->fallback);
}

std::optional<Route> Instruction::FindRoute(Arch arch) const {
  for (const StringRef alternative : Words(arch == Arch::kA5 ? spec().a5_pipes : spec().a3_pipes)) {
    auto [condition, pipes] = alternative.split(':');
    if (pipes.empty()) {
      pipes = condition;
    } else if (condition.contains('>')) {
      const auto [from, to] = condition.split('>');
      if (!IsIn(op()->getOperand(0), from) || !IsIn(Destination(), to)) continue;
    } else if (!(*this)[condition] && !IsIn(Destination(), condition)) {
      continue;
    }
    return RouteNamed(pipes);
  }
  return std::nullopt;
}

bool Instruction::Reads(const SlotSpec& slot) const {
  return slot.role == Role::kRead && !(Is(Family::kMove) && slot.name == "fp" && Tile("fp") &&
                                       Tile("fp")->space == Space::kVec);
}

Route Instruction::RouteOn(Arch arch) const {
  return FindRoute(arch).value_or(Route{Pipe::kAll, Pipe::kAll});
}

Core Instruction::NeededCore() const {
  for (const Type type : op()->getOperandTypes()) {
    if (const Core core = Owner(SpaceOf(type)); core != Core::kAny) return core;
  }
  return op()->getNumResults() > 0 ? Owner(SpaceOf(op()->getResult(0).getType())) : Core::kAny;
}

}  // namespace tileweave::pto
