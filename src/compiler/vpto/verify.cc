// Checks an op against its record.
#include "compiler/vpto/verify.h"

#include "compiler/ir/program.h"

namespace tileweave::pto {
namespace {

constexpr int kMaxErrors = 20;

void CheckWord(const RegisterOp& op, StringRef name, StringRef word, StringRef choices) {
  Expect(choices == "*" || llvm::is_contained(Words(choices, '|'), word), op.op(),
         "{} is \"{}\", but must be one of {}", name, word, fmt::join(Words(choices, '|'), ", "));
}

void CheckAttrs(const RegisterOp& op) {
  SmallVector<StringRef> known;
  for (const FormField& field : op.form()->operands) {
    if (!field.is_word || (field.is_optional && !op.op()->hasAttr(field.name))) continue;
    CheckWord(op, known.emplace_back(field.name), op.Text(field.name), field.kind);
  }
  for (StringRef entry : Words(op.record().attrs)) {
    const bool is_required = entry.consume_front("!");
    const auto [name, choices] = entry.split('=');
    const Attribute attr = op.op()->getAttr(known.emplace_back(name));
    Expect(attr || !is_required, op.op(), "it needs the attribute {}", name);
    if (!attr || choices.empty()) continue;
    if (choices != "#") CheckWord(op, name, op.Text(name), choices);
    Expect(choices != "#" || (IsSmallInteger(attr) && IntegerOf(cast<mlir::IntegerAttr>(attr)) > 0),
           op.op(), "{} must be a positive integer", name);
  }
  for (const mlir::NamedAttribute attr : op.op()->getAttrs()) {
    const StringRef name = attr.getName();
    Expect(name.contains('.') || name == "operandSegmentSizes" || llvm::is_contained(known, name),
           op.op(), "it has no attribute '{}'{}{}", name, known.empty() ? "" : "; it takes ",
           fmt::join(known, ", "));
  }
}

void CheckClauses(const RegisterOp& op) {
  size_t matched = 0;
  for (StringRef entry : Words(op.record().clauses)) {
    const bool is_required = entry.consume_front("!");
    const auto [head, words] = entry.split('=');
    const auto [name, counts] = head.split(':');
    Expect(!is_required || op.FindClause(name), op.op(), "it needs the clause {}(...)", name);
    for (const Clause& clause : op.clauses()) {
      if (clause.name != name) continue;
      ++matched;
      Expect(&clause == op.FindClause(name) || name == "loop", op.op(), "it has {} twice", name);
      Expect((counts.empty() ? "0" : counts).contains(std::to_string(clause.operands.size())),
             op.op(), "{} cannot have {} operands", name, clause.operands.size());
      if (!clause.Word().empty()) CheckWord(op, name, clause.Word(), words);
      const bool has_payload = name.starts_with("pre_");
      for (const Value value : clause.operands) {
        Expect(has_payload || value.getType().isIntOrIndex() ||
                   (name == "pad" && IsScalar(value.getType())),
               op.op(), "{} cannot take {}", name, value.getType());
      }
    }
  }
  if (matched == op.clauses().size()) return;
  Refuse(op.op(), "not all of its clauses are among its own: {}",
         op.record().clauses.empty() ? "it has none" : op.record().clauses);
}

void CheckMask(const RegisterOp& op, StringRef name, RegisterType mask, RegisterType vector) {
  const bool fits = op.is_logical() ? mask.getLanes() == vector.getLanes() &&
                                          (mask.getWidth() == vector.getWidth() ||
                                           mask.getWidth() == 0 || vector.getWidth() == 0)
                                    : mask.getWidth() == std::min<int64_t>(vector.getWidth(), 4);
  Expect(fits, op.op(), "{} is {}, which is no mask for {}", name, mask, vector);
}

void CheckField(const RegisterOp& op, const FormField& field, StringRef name, Type type) {
  const RegisterType own = dyn_cast<RegisterType>(type), vector = op.Vector();
  Expect(!own || op.work() == Work::kLayout || own.getLogical() == op.is_logical(), op.op(),
         "{} is {}, but VMI and VPTO each have their own types", name, type);
  if (field.kind == "V" || field.kind == "X") {
    Expect(own.Plain() == vector.Plain(), op.op(), "{} is {}, but must be {}", name, type, vector);
  } else if (field.kind == "M") {
    CheckMask(op, name, own, vector);
  } else if (field.kind == "I") {
    Expect(IsInteger(ElementOf(own)) && own.getLanes() == vector.getLanes() &&
               own.getWidth() == vector.getWidth(),
           op.op(), "{} is {}, but must have integers of the number and width in {}", name, type,
           vector);
  } else if (field.kind == "S" || (field.kind == "Y" && !own)) {
    const bool is_integer = IsInteger(ElementOf(vector));
    Expect(is_integer ? type.isIntOrIndex() &&
                            (op.work() == Work::kBroadcast || op.is_logical() || type.isIndex() ||
                             type.getIntOrFloatBitWidth() == 8 * vector.getWidth())
                      : type == vector.getElementType(),
           op.op(), "{} is {}, but the elements are {}", name, type, vector.getElementType());
  } else if (field.kind == "P" && op["base"]) {
    Expect(type == op["base"].getType(), op.op(), "{} is {}, but must have the type of base", name,
           type);
  } else if (const auto space = ChoiceAttr::find(type.getContext(), "address_space", field.kind)) {
    // A memref without a space has become a view.
    Expect(
        SpaceOf(type) == static_cast<Space>(space.getIndex()) || (op.is_logical() && IsView(type)),
        op.op(), "{} is in {}, but must be in {}", name, Name(SpaceOf(type)), field.kind);
  }
}

void CheckOp(const RegisterOp& op) {
  Operation* raw = op.op();
  Expect(op.form() != nullptr, raw, "its operands and results must be: {}",
         op.record().forms.empty() ? "none" : op.record().forms);
  Expect(raw->getNumRegions() + raw->getNumSuccessors() == 0, raw, "it cannot have a region");
  CheckAttrs(op);
  CheckClauses(op);
  for (const auto [index, field] : llvm::enumerate(op.fields()))
    CheckField(op, *field, field->name, raw->getOperand(index).getType());
  for (const mlir::OpResult result : raw->getResults()) {
    const ArrayRef<FormField> fields = op.form()->results;
    CheckField(op, fields[std::min<size_t>(result.getResultNumber(), fields.size() - 1)],
               "a result", result.getType());
  }
  const RegisterType vector = op.Vector();
  if (vector && !vector.IsMask() && !op.record().types.empty()) {
    Expect(ElementIn(vector.LaneElement(), op.record().types) &&
               !isa<Bf16PairType>(vector.getElementType()),
           raw, "the elements are {}, but must be one of: {}{}", vector.getElementType(),
           op.record().types, op.is_logical() ? " (in VMI, i32 and the like are unsigned)" : "");
  }
  const Core core = CoreOf(raw), needed = op.NeededCore();
  Expect(core == Core::kAny || needed == Core::kAny || core == needed, raw,
         "it runs on a {} core, but is in a function or section of kind {}", Name(needed),
         Name(core));
  op.work() < Work::kSort ? CheckVectorRules(op) : CheckTransferRules(op);
}

void CheckScope(Operation* scope) {
  Expect(!InVectorScope(scope), scope, "vector scopes cannot nest");
  Expect(scope->getRegion(0).getArgumentTypes() == mlir::TypeRange(scope->getOperands()), scope,
         "its block must have an argument for each operand, of the same type");
}

}  // namespace

LogicalResult VerifyRegisterLevel(ModuleOp top) {
  int errors = 0;
  for (Operation* op : Descendants(top)) {
    errors += failed(Reporting([&] {
      if (const RegisterOp own(op); own) CheckOp(own);
      if (isa<VectorScopeOp, StrictScopeOp>(op)) CheckScope(op);
      if (!isa<FusionRegionOp>(op)) return;
      Block& body = op->getRegion(0).front();
      Expect(body.getNumArguments() == 0 && isa<RegionYieldOp>(body.back()) &&
                 body.back().getOperandTypes() == op->getResultTypes(),
             op, "its block must have no arguments, and end in a pto.yield of its results");
    }));
    if (errors == kMaxErrors) break;
  }
  return success(errors == 0);
}

}  // namespace tileweave::pto
