#include "compiler/tile/doubles.h"

#include <cfloat>

#include "compiler/tile/control.h"
#include "llvm/ADT/StringSwitch.h"

namespace tileweave::tile {
namespace {

// Repeated squaring doubles a recipe's length each time.
constexpr size_t kMaxRecipe = 4000;

std::optional<double> KnownDouble(Value value) {
  auto constant = value.getDefiningOp<mlir::arith::ConstantFloatOp>();
  return constant && value.getType().isF64() ? std::optional(constant.value().convertToDouble())
                                             : std::nullopt;
}

bool IsBeyondFloat(Value value) {
  const double size = std::abs(KnownDouble(value).value_or(0));
  return size > 0 && std::isfinite(size) && (size < FLT_MIN || size >= FLT_MAX);
}

// With {} for the operands. Empty if a host cannot follow the op.
std::string FormOf(Operation* op) {
  const StringRef name = op->getName().stripDialect();
  if (auto compare = dyn_cast<mlir::arith::CmpFOp>(op))
    return stringifyCmpFPredicate(compare.getPredicate()).take_back(2).str() + "({}, {})";
  if (name == "absf") return "abs({})";
  if (op->getName().getDialectNamespace() == "math")
    return name.str() + (op->getNumOperands() == 1 ? "({})" : "({}, {})");
  return llvm::StringSwitch<const char*>(name)
      .Cases("addf", "addi", "({} + {})")
      .Cases("subf", "subi", "({} - {})")
      .Cases("mulf", "muli", "({} * {})")
      .Case("divf", "(float({}) / {})")
      .Cases("minimumf", "minsi", "min({}, {})")
      .Cases("maximumf", "maxsi", "max({}, {})")
      .Cases("divsi", "floordivsi", "floordiv({}, {})")
      .Case("remsi", "mod({}, {})")
      .Case("fptosi", "int({})")
      .Cases("sitofp", "index_cast", "{}")
      .Default("");
}

}  // namespace

Doubles::Doubles(FuncOp function) {
  for (const BlockArgument argument : function.getArguments()) {
    if (argument.getType().isIndex() || argument.getType().isF64())
      origins_[argument].recipe = SourceName(argument);
    if (argument.getType().isF64()) origins_[argument].arguments = {argument.getArgNumber()};
  }
  Visit(function.front());
}

std::set<unsigned> Doubles::DelicateArguments() {
  std::set<unsigned> all;
  for (Operation* op : delicate_) all.merge(std::set(OriginOf(op->getResult(0)).arguments));
  return all;
}

void Doubles::Join(Value value, ValueRange sources) {
  Origin joined = origins_.lookup(value);
  for (const Value source : sources) {
    if (!source.getType().isF64()) continue;
    Origin origin = origins_.lookup(source);
    joined.arguments.merge(origin.arguments);
    joined.is_carried |= origin.is_carried;
  }
  origins_[value] = std::move(joined);
}

void Doubles::Visit(Block& block) {
  for (Operation& op : block) {
    if (!IsControl(&op)) {
      if (op.getNumResults() == 1 && !isa<TileDialect>(op.getDialect())) VisitScalar(&op);
      continue;
    }
    const auto variables = llvm::map_to_vector(op.getResults(), Variable::Holding);
    for (const Variable& each : IsLoop(&op) ? variables : SmallVector<Variable>()) {
      Join(each.argument(), each.start());
      Join(each.result(), each.start());
      origins_[each.result()].is_carried = true;
    }
    for (Region& region : op.getRegions()) {
      if (!region.empty()) Visit(region.front());
    }
    for (const Variable& each : variables) Join(each.result(), each.ends());
  }
}

void Doubles::VisitScalar(Operation* op) {
  const Value result = op->getResult(0);
  if (const auto real = KnownDouble(result)) origins_[result].recipe = fmt::to_string(*real);
  if (const auto whole = KnownInteger(result)) origins_[result].recipe = fmt::to_string(*whole);
  if (op->getNumOperands() == 0 || result.getType().isF32()) return;
  Join(result, op->getOperands());
  const std::string x = origins_.lookup(op->getOperand(0)).recipe,
                    y = origins_.lookup(op->getOperands().back()).recipe;
  Origin& origin = origins_[result];
  if (!x.empty() && !y.empty() && x.size() + y.size() < kMaxRecipe)
    origin.recipe = fmt::format(fmt::runtime(FormOf(op)), x, y);
  if (!op->getOperand(0).getType().isF64() || op->hasAttr(kRoughAttr)) return;
  const StringRef name = op->getName().stripDialect();
  const bool spoils =
      llvm::is_contained(Words("addf subf cmpf log sin cos powf floor ceil roundeven"), name) ||
      llvm::any_of(op->getOperands(), IsBeyondFloat);
  if (name == "fptosi" || (spoils && !origin.arguments.empty())) delicate_.push_back(op);
}

}  // namespace tileweave::tile
