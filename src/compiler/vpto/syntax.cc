// One grammar for all records: operands, quoted words and clauses; attributes; types; results.
#include <mlir/IR/ExtensibleDialect.h>

#include "compiler/ir/syntax.h"
#include "compiler/vpto/record.h"

namespace tileweave::pto {
namespace {

using Delimiter = OpAsmParser::Delimiter;

struct Parsed {
  SmallVector<Operand> operands;
  // The place of the operand that is in brackets.
  std::optional<size_t> offset;
  SmallVector<std::string> words, clauses;
};

// What follows a clause's name: `(%a, mode = word, clip = %b)`, or nothing.
ParseResult ParseClause(OpAsmParser& parser, const std::string& text, Parsed& parsed) {
  SmallVector<std::string> items;
  const auto value = [&](std::string& item) -> ParseResult {
    StringRef word;
    if (succeeded(parser.parseOptionalKeyword(&word))) {
      item += word;
      return success();
    }
    item += '%';
    return parser.parseOperand(parsed.operands.emplace_back());
  };
  if (parser.parseCommaSeparatedList(Delimiter::OptionalParen, [&]() -> ParseResult {
        if (value(items.emplace_back())) return failure();
        return failed(parser.parseOptionalEqual()) ? success() : value(items.back() += " = ");
      }))
    return failure();
  parsed.clauses.push_back(items.empty() ? text : text + '(' + llvm::join(items, ", ") + ')');
  return success();
}

ParseResult ParseItems(OpAsmParser& parser, const Record& record, Parsed& parsed) {
  // One without operands has nothing that would end it.
  if (FormsOf(record)[0].operands.empty()) return success();
  const bool has_clauses = !record.clauses.empty() || record.work == Work::kCubeLoad;
  for (bool is_due = true;; is_due = succeeded(parser.parseOptionalComma())) {
    Operand operand;
    std::string word;
    StringRef name;
    if (has_clauses && succeeded(parser.parseOptionalKeyword(&name))) {
      if (ParseClause(parser, name.str(), parsed)) return failure();
    } else if ((is_due ||
                (record.name == "dcci" && parsed.words.size() + parsed.operands.size() <= 1)) &&
               succeeded(parser.parseOptionalString(&word))) {
      parsed.words.push_back(word);
    } else if (!is_due) {
      return success();
    } else if (!parsed.clauses.empty()) {
      return parser.emitError(parser.getCurrentLocation(), "only clauses can follow a clause");
    } else if (parser.parseOperand(parsed.operands.emplace_back())) {
      return failure();
    } else if (succeeded(parser.parseOptionalLSquare())) {
      parsed.offset = parsed.operands.size();
      if (parser.parseOperand(parsed.operands.emplace_back()) || parser.parseRSquare())
        return failure();
    }
  }
}

// Among the types stand the names of clauses, some with brackets.
ParseResult ParseTypes(OpAsmParser& parser, const Parsed& parsed,
                       llvm::SmallVectorImpl<Type>& types) {
  SmallVector<StringRef> names;
  for (const StringRef clause : parsed.clauses) names.push_back(clause.split('(').first);
  const auto one = [&] { return parseType(parser, types.emplace_back()); };
  return parser.parseCommaSeparatedList([&]() -> ParseResult {
    StringRef name;
    if (failed(parser.parseOptionalKeyword(&name, names))) return one();
    if (name.ends_with("2nz")) return success();
    return name == "src_layout" ? parser.parseCommaSeparatedList(Delimiter::Paren, one) : one();
  });
}

// `m(%a), k(%b)` in any order are the operands of the form that has just those.
void PlaceNamedOperands(const Record& record, Parsed& parsed) {
  for (const Form& form : FormsOf(record)) {
    if (form.operands.size() != parsed.operands.size()) continue;
    const size_t first = form.operands.size() - parsed.clauses.size();
    SmallVector<Operand> placed;
    for (const FormField& field :
         llvm::drop_begin(form.operands, std::min(first, form.operands.size()))) {
      const auto* found = llvm::find(parsed.clauses, field.name.str() + "(%)");
      if (found != parsed.clauses.end())
        placed.push_back(parsed.operands[first + (found - parsed.clauses.begin())]);
    }
    if (placed.size() != parsed.clauses.size()) continue;
    llvm::copy(placed, parsed.operands.begin() + first);
    parsed.clauses.clear();
  }
}

ParseResult Parse(OpAsmParser& parser, OperationState& state) {
  const Record& record = *FindRecord(state.name.stripDialect());
  mlir::Builder& builder = parser.getBuilder();
  Parsed parsed;
  if (ParseItems(parser, record, parsed) || parser.parseOptionalAttrDict(state.attributes))
    return failure();
  state.attributes.erase("operandSegmentSizes");
  SmallVector<Type, 4> types;
  if (succeeded(parser.parseOptionalColon()) &&
      ParseTypes(parser, parsed, parsed.operands.empty() ? state.types : types))
    return failure();
  if (succeeded(parser.parseOptionalArrow()) &&
      parser.parseCommaSeparatedList([&] { return parseType(parser, state.types.emplace_back()); }))
    return failure();
  if (record.name == "st_dev") std::ranges::reverse(types);
  if (record.work == Work::kUnpack && types.size() < parsed.operands.size())
    types.push_back(builder.getIndexType());
  // The offset's type goes without saying, and so do those of the strides that follow it in VMI.
  if (parsed.offset && types.size() < parsed.operands.size() && *parsed.offset <= types.size()) {
    const bool by_groups = state.attributes.get("group") || state.attributes.get("num_groups");
    types.insert(types.begin() + *parsed.offset, parsed.operands.size() - types.size(),
                 by_groups ? builder.getIndexType() : Type(builder.getI16Type()));
    types[*parsed.offset] = builder.getIndexType();
  }
  if (record.work == Work::kCubeLoad) PlaceNamedOperands(record, parsed);
  size_t used = 0;
  for (const FormField& field : FormsOf(record)[0].operands) {
    if (field.is_word && used < parsed.words.size())
      state.attributes.set(field.name, builder.getStringAttr(parsed.words[used++]));
  }
  if (used < parsed.words.size())
    return parser.emitError(parser.getNameLoc(), "has a quoted word too many");
  if (!parsed.clauses.empty()) {
    state.addAttribute(kClausesAttr, builder.getStrArrayAttr(SmallVector<StringRef>(
                                         parsed.clauses.begin(), parsed.clauses.end())));
  }
  return parser.resolveOperands(parsed.operands, types, parser.getNameLoc(), state.operands);
}

void PrintTypes(OpAsmPrinter& printer, const RegisterOp& op) {
  if (op.record().name == "st_dev")
    return (void)(printer << op["base"].getType() << ", " << op["x"].getType());
  llvm::ListSeparator comma;
  for (const auto [index, field] : llvm::enumerate(op.fields())) {
    if (field->is_typed) printer << StringRef(comma) << op.op()->getOperand(index).getType();
  }
  for (const Clause& clause : op.clauses()) {
    const bool is_named = llvm::is_contained(
        Words("loop loop1 loop2 pad nd2nz dn2nz shape src_layout dst_group ctrl"), clause.name);
    if (!is_named && clause.operands.empty()) continue;
    const bool has_brackets = clause.name == "src_layout";
    printer << StringRef(comma) << (is_named ? clause.name : "")
            << (has_brackets                           ? "("
                : is_named && !clause.operands.empty() ? " "
                                                       : "");
    llvm::interleaveComma(clause.operands.getTypes(), printer);
    printer << (has_brackets ? ")" : "");
  }
}

void Print(Operation* raw, OpAsmPrinter& printer, StringRef) {
  const RegisterOp op(raw);
  // PTOAS has no other syntax for those that take or give any number of registers.
  if (op.form() == nullptr || op.record().forms.contains(":*") ||
      op.record().forms.ends_with("*") || op.record().attrs.contains("!value") ||
      op.record().attrs.contains("!indices"))
    return printer.printGenericOp(raw);
  printer << raw->getName().getStringRef();
  SmallVector<StringRef> shown = {kClausesAttr};
  StringRef gap = " ";
  for (const FormField& field : op.form()->operands) {
    if (field.is_word && raw->hasAttr(field.name)) {
      printer << (field.name == "lines" ? " " : gap)
              << raw->getAttr(shown.emplace_back(field.name));
    } else if (const Value value = op[field.name]) {
      printer << (field.in_brackets ? "[" : gap) << value << (field.in_brackets ? "]" : "");
    }
    gap = ", ";
  }
  for (const Clause& clause : op.clauses()) {
    printer << (op.work() == Work::kCopy || op.work() == Work::kProduct ? " " : ", ");
    auto operand = clause.operands.begin();
    for (const char letter : clause.text) letter == '%' ? printer << *operand++ : printer << letter;
  }
  printer.printOptionalAttrDict(raw->getAttrs(), shown);
  if (raw->getNumOperands() + raw->getNumResults() > 0) printer << " : ";
  PrintTypes(printer, op);
  if (raw->getNumOperands() > 0 && raw->getNumResults() > 0) printer << " -> ";
  llvm::interleaveComma(raw->getResultTypes(), printer);
}

}  // namespace

void RegisterRegisterLevel(mlir::DialectRegistry& registry) {
  registry.addExtension(+[](MLIRContext*, PtoDialect* dialect) {
    const auto sound = [](Operation*) { return success(); };
    for (const Record& record : Records()) {
      dialect->registerDynamicOp(
          mlir::DynamicOpDefinition::get(record.name, dialect, sound, sound, Parse, Print));
    }
  });
}

}  // namespace tileweave::pto
