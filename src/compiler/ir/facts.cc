#include "compiler/ir/facts.h"

#include "compiler/ir/room.h"

namespace tileweave::pto {
namespace {

// A program for the CPU is planned and simulated too, but the library's limits are not its own.
bool Applies(const Claim& claim, const Instruction& op) {
  using enum FactKind;
  return claim.holds.Maybe() &&
         !(llvm::is_contained({kFails, kSamePitch, kOverruns, kBorrows, kLimits},
                              claim.fact->kind) &&
           IsRoomy(op.op()));
}

std::string Show(Amount amount) { return amount.IsExact() ? std::to_string(amount.least) : "?"; }

std::string Show(std::string_view slot, const Shape& shape) {
  const Type type = shape.value.getType();
  if (shape.view)
    return fmt::format("{} is {}x{} of {} with strides {} and {}", slot, Show(shape.rows),
                       Show(shape.cols), ElementType(type), Show(shape.pitch), Show(shape.step));
  if (!isa<TileType>(type)) return fmt::format("{} is {}", slot, Show(shape.number));
  std::string text = fmt::format("{} is {}", slot, type);
  if (!cast<TileType>(type)->HasStaticValid())
    text += fmt::format(", valid for {}x{}", Show(shape.rows), Show(shape.cols));
  if (shape.narrowed) text += fmt::format(", a window of {}x{}", shape.height, Show(shape.pitch));
  return text;
}

// The fact's note, and the operands that it names.
std::string Explain(const Shapes& op, const Fact& fact, Arch arch, StringRef fault = "") {
  std::string text = fmt::format("on {}, {}{}", Name(arch), fact.note, fault);
  SmallVector<StringRef> words;
  llvm::SplitString(text, words, " ,.;:'");
  SmallVector<std::string> operands;
  for (const auto [spec, shape] : llvm::zip(op.instruction.spec().slots, op.slots)) {
    if (shape.given && llvm::is_contained(words, StringRef(spec.name)))
      operands.push_back(Show(spec.name, shape));
  }
  return operands.empty() ? text : fmt::format("{}. Here {}", text, fmt::join(operands, "; "));
}

std::string ScratchFault(const Shapes& op, const Claim& claim) {
  const Shape& tmp = op["tmp"];
  if (!tmp.given) return "";
  const int64_t size = Bytes(ElementOf(ElementFor(op.instruction, *claim.fact)));
  if (claim.bound.Maybe()) {
    const int64_t bytes = (tmp.narrowed ? 1 : tmp.all_rows) * tmp.all_cols * tmp.size;
    if (bytes >= claim.bound.least * size) return "";
    return fmt::format("tmp holds {} bytes in a row, but must hold at least {}", bytes,
                       claim.bound.least * size);
  }
  if (tmp.plain && tmp.size == size && tmp.all_rows >= claim.rows.least &&
      tmp.all_cols >= claim.cols.least)
    return "";
  return fmt::format("tmp is {}, but must be row-major, with at least {}x{} elements of {}",
                     tmp.value.getType(), claim.rows.least, claim.cols.least,
                     ElementFor(op.instruction, *claim.fact));
}

// What lies beyond a tile belongs to others, unknown to the planner and to sync.
bool Leaves(const Shape& tile, const Claim& claim) {
  const int64_t rows = claim.rows.most, cols = claim.cols.most;
  if (rows <= 0 || cols <= tile.all_cols || !tile.plain) return false;
  return tile.narrowed || (rows - 1) * tile.all_cols + cols > tile.all_rows * tile.all_cols;
}

}  // namespace

Claim Evaluate(const Fact& fact, const Shapes& op) {
  Claim claim = fact.evaluate(op, op.slots.data());
  claim.fact = &fact;
  return claim;
}

Claims ClaimsOf(const Shapes& op, Arch arch) {
  Claims claims;
  for (const Fact& fact : op.instruction.spec().facts) {
    if (!IsOn(fact, arch)) continue;
    if (const Claim claim = Evaluate(fact, op); Applies(claim, op.instruction))
      claims.push_back(claim);
  }
  return claims;
}

Claims ClaimsOf(const Instruction& op, Arch arch, std::initializer_list<FactKind> kinds) {
  std::optional<Shapes> shapes;
  Claims claims;
  for (const Fact& fact : op.spec().facts) {
    if (!IsOn(fact, arch) || (kinds.size() > 0 && !llvm::is_contained(kinds, fact.kind))) continue;
    if (!shapes) shapes.emplace(op);
    if (const Claim claim = Evaluate(fact, *shapes); Applies(claim, op)) claims.push_back(claim);
  }
  return claims;
}

SmallVector<Value, 2> Subjects(const Instruction& op, const Fact& fact) {
  SmallVector<Value, 2> values;
  for (const StringRef slot : Words(fact.slots)) {
    const Value value = slot == "out" ? op.Destination() : op[slot];
    if (value && !IsScalar(value.getType())) values.push_back(value);
  }
  return values;
}

Type ElementFor(const Instruction& op, const Fact& fact, Type own) {
  const StringRef name = fact.element;
  if (name.empty()) return own;
  if (const Value like = op[name]) return ElementType(like.getType());
  mlir::Builder types(op.op()->getContext());
  if (name == "f32") return types.getF32Type();
  unsigned width = 0;
  if (name.drop_front().getAsInteger(10, width)) width = own.getIntOrFloatBitWidth();
  return name.starts_with("u") ? types.getIntegerType(width, false) : types.getIntegerType(width);
}

TileType ScratchType(const Instruction& op, const Claim& claim) {
  const Type element = ElementFor(op, *claim.fact);
  const int64_t cols = Align(Max(claim.cols, 1), 32 / Bytes(ElementOf(element))).most;
  return TileType::get(element.getContext(), {.rows = Max(claim.rows, 1).most, .cols = cols},
                       element);
}

bool TouchesScratch(const Instruction& op, Arch arch) {
  return op["tmp"] && (!op.Tile("tmp") || !ClaimsOf(op, arch, {FactKind::kScratch}).empty());
}

bool WorksInPlace(const Instruction& op, Arch arch) {
  return op.spec().in_place &&
         llvm::all_of(ClaimsOf(op, arch, {FactKind::kApart}),
                      [&](const Claim& claim) { return Subjects(op, *claim.fact).empty(); });
}

std::string FaultOf(const Shapes& op, const Claim& claim, Arch arch) {
  const Fact& fact = *claim.fact;
  switch (fact.kind) {
    case FactKind::kFails:
    case FactKind::kSamePitch:
    case FactKind::kCompact:
      return claim.holds.Surely() ? Explain(op, fact, arch) : "";
    case FactKind::kScratch:
      return claim.holds.Surely() ? ScratchFault(op, claim) : "";
    case FactKind::kOverruns:
      if (!Leaves(op[fact.slots], claim)) return "";
      return Explain(
          op, fact, arch,
          fmt::format(", which leaves {}: give it {} columns", fact.slots, claim.cols.most));
    default:
      return "";
  }
}

}  // namespace tileweave::pto
