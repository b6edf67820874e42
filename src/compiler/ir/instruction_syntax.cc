// Reads and prints instructions by their OpSpec.
#include "compiler/ir/instruction.h"
#include "compiler/ir/syntax.h"

namespace tileweave::pto {
namespace {

struct Written {
  Operand operand;
  Type type;
  // It stood in `outs`, or in `keyword(...)`.
  bool is_output = false;
  StringRef keyword = {};
};

SmallVector<size_t> TextOrder(const OpSpec& spec) {
  SmallVector<size_t> order;
  for (const StringRef name : Words(spec.text_order)) {
    order.push_back(std::ranges::find(spec.slots, std::string_view(name), &SlotSpec::name) -
                    spec.slots.begin());
  }
  if (!order.empty()) return order;
  for (const bool outputs : {false, true}) {
    for (size_t i = 0; i < spec.slots.size(); ++i) {
      if (spec.slots[i].IsOutput() == outputs) order.push_back(i);
    }
  }
  return order;
}

bool Fits(const SlotSpec& slot, Type type) {
  switch (slot.accepts) {
    case Accepts::kTile:
      return isa<TileType, mlir::MemRefType>(type);
    case Accepts::kView:
      return IsView(type) || isa<mlir::MemRefType>(type);
    case Accepts::kScalar:
      return IsScalar(type);
    case Accepts::kAny:
      break;
  }
  return true;
}

// Gives each written operand the next slot that takes it, and passes over optional slots if the
// rest cannot be placed otherwise.
bool Match(const OpSpec& spec, ArrayRef<size_t> order, ArrayRef<Written> written, bool is_call,
           SmallVector<size_t>& slots) {
  if (order.empty()) return written.empty();
  const SlotSpec& slot = spec.slots[order[0]];
  const auto takes = [&](const Written& w) {
    return Fits(slot, w.type) &&
           (is_call ? w.keyword == StringRef(slot.keyword) : w.is_output == slot.IsOutput());
  };
  size_t count = 0;
  while (count < written.size() && takes(written[count]) &&
         (count == 0 || slot.arity == Arity::kMany))
    ++count;
  if (count > 0) {
    slots.append(count, order[0]);
    if (Match(spec, order.drop_front(), written.drop_front(count), is_call, slots)) return true;
    slots.pop_back_n(count);
  }
  return slot.arity == Arity::kOptional && Match(spec, order.drop_front(), written, is_call, slots);
}

std::string Signature(const OpSpec& spec, ArrayRef<size_t> order, bool is_call) {
  std::array<SmallVector<std::string>, 2> names;
  for (const size_t i : order) {
    const SlotSpec& slot = spec.slots[i];
    std::string name =
        fmt::format("{}{}", slot.name,
                    std::array{": tile", ": view", ": scalar", ""}[static_cast<int>(slot.accepts)]);
    if (is_call && !slot.keyword.empty()) name = fmt::format("{}({})", slot.keyword, name);
    names[!is_call && slot.IsOutput()].push_back(slot.arity == Arity::kOptional ? "[" + name + "]"
                                                                                : name);
  }
  if (is_call) return fmt::format("({})", fmt::join(names[0], ", "));
  return fmt::format("ins({}) outs({})", fmt::join(names[0], ", "), fmt::join(names[1], ", "));
}

ParseResult Resolve(OpAsmParser& parser, OperationState& state, const OpSpec& spec,
                    ArrayRef<Written> written, ArrayRef<size_t> slots) {
  SmallVector<int32_t> sizes(spec.slots.size());
  for (size_t slot = 0; slot < sizes.size(); ++slot) {
    for (size_t i = 0; i < written.size(); ++i) {
      if (slots[i] != slot) continue;
      if (parser.resolveOperand(written[i].operand, written[i].type, state.operands))
        return failure();
      ++sizes[slot];
    }
  }
  SetSegments(state, sizes);
  return CheckOptions(parser, state);
}

ParseResult Place(OpAsmParser& parser, OperationState& state, const OpSpec& spec,
                  ArrayRef<size_t> order, ArrayRef<Written> written, bool is_call) {
  SmallVector<size_t> slots;
  if (Match(spec, order, written, is_call, slots))
    return Resolve(parser, state, spec, written, slots);
  return parser.emitError(parser.getNameLoc())
         << "these " << written.size() << " operands do not fit "
         << Signature(spec, order, is_call);
}

// `: A, B`
ParseResult ParseTypes(OpAsmParser& parser, llvm::MutableArrayRef<Written> written) {
  if (parser.parseColon()) return failure();
  for (Written& w : written) {
    if ((&w != written.data() && parser.parseComma()) || parseType(parser, w.type))
      return failure();
  }
  return success();
}

// `(a, b {attrs} : A, B`, then any of `, "axis"`, `, c : C` and `keyword c : C`, then `)`.
ParseResult ParseGroup(OpAsmParser& parser, OperationState& state, const OpSpec& spec,
                       bool is_output, SmallVector<Written>& written, bool& no_tmp) {
  if (parser.parseLParen()) return failure();
  while (true) {
    const size_t first = written.size();
    do {
      Operand operand;
      const mlir::OptionalParseResult found = parser.parseOptionalOperand(operand);
      if (!found.has_value() && written.size() > first) break;
      if (found.has_value() ? *found : parser.parseOperand(operand)) return failure();
      written.push_back({operand, {}, is_output});
    } while (succeeded(parser.parseOptionalComma()));
    no_tmp |= succeeded(parser.parseOptionalKeyword("no_tmp"));
    if (ParseOptions(parser, state.attributes, spec.options) ||
        ParseTypes(parser, llvm::MutableArrayRef(written).drop_front(first))) {
      return failure();
    }
    StringRef keyword;
    if (succeeded(parser.parseOptionalKeyword(&keyword, {"fp", "pre_quant"}))) continue;
    if (failed(parser.parseOptionalComma())) break;
    if (std::string axis; succeeded(parser.parseOptionalString(&axis))) {
      state.attributes.set("axis", parser.getBuilder().getStringAttr(axis));
      break;
    }
  }
  return parser.parseRParen();
}

void PrintGroup(OpAsmPrinter& printer, ValueRange values, ArrayRef<mlir::NamedAttribute> attrs,
                bool comma) {
  printer << values << (comma && !attrs.empty() ? "," : "");
  printer.printOptionalAttrDict(attrs);
  printer << " : " << values.getTypes();
}

}  // namespace

ParseResult ParseInsOuts(OpAsmParser& parser, OperationState& state, const OpSpec& spec) {
  SmallVector<Written> written;
  bool no_tmp = false;
  if (parser.parseKeyword("ins") || ParseGroup(parser, state, spec, false, written, no_tmp) ||
      (succeeded(parser.parseOptionalKeyword("outs")) &&
       ParseGroup(parser, state, spec, true, written, no_tmp)) ||
      ParseOptions(parser, state.attributes, spec.options)) {
    return failure();
  }
  if (const auto high = dyn_cast_or_null<mlir::BoolAttr>(state.attributes.get("isMSB"))) {
    const Attribute byte = parser.getBuilder().getI32IntegerAttr(high.getValue());
    const Attribute given = state.attributes.set("byte", byte);
    if (given && given != byte)
      return parser.emitError(parser.getNameLoc(), "byte contradicts isMSB");
    state.attributes.erase("isMSB");
  }
  SmallVector<size_t> order = TextOrder(spec);
  const size_t inputs = llvm::count_if(written, [](const Written& w) { return !w.is_output; });
  if (spec.family == Family::kMerge && !no_tmp && inputs > 2) {
    // The last tile is the scratch, however many come before it.
    llvm::erase_if(
        order, [&](size_t i) { return spec.slots[i].name.starts_with("src") && i + 1 >= inputs; });
  }
  // The older spellings put the scales before the offsets.
  if (inputs == 4 && (spec.family == Family::kExtract || spec.family == Family::kInsert) &&
      !IsScalar(written[1].type)) {
    std::rotate(written.begin() + 1, written.begin() + 2, written.begin() + 4);
  }
  return Place(parser, state, spec, order, written, false);
}

void PrintInsOuts(OpAsmPrinter& printer, Operation* op) {
  const Instruction instruction(op);
  const OpSpec& spec = instruction.spec();
  SmallVector<mlir::NamedAttribute> inside, outside;
  for (const mlir::NamedAttribute attr : op->getAttrDictionary()) {
    if (attr.getName() == "operandSegmentSizes" || attr.getName() == "axis") continue;
    const OptionSpec* option = instruction.FindOption(attr.getName());
    (option != nullptr && option->inside ? inside : outside).push_back(attr);
  }
  SmallVector<Value> ins, outs;
  SmallVector<std::pair<StringRef, Value>> trailing;
  for (const size_t i : TextOrder(spec)) {
    const SlotSpec& slot = spec.slots[i];
    for (const Value value : instruction.Slot(i)) {
      if (slot.keyword.empty()) {
        (slot.IsOutput() ? outs : ins).push_back(value);
      } else {
        trailing.emplace_back(slot.keyword, value);
      }
    }
  }
  const bool patterned = op->hasAttr("maskPattern") || op->hasAttr("axis");
  printer << " ins(";
  if (spec.family == Family::kMerge && instruction["src1"] && !instruction["tmp"]) {
    printer << ValueRange(ins) << " no_tmp";
    printer.printOptionalAttrDict(inside);
    printer << " : " << ValueRange(ins).getTypes();
  } else {
    PrintGroup(printer, ins, inside, patterned);
  }
  if (patterned && instruction.FindOption("axis") != nullptr) {
    printer << ", ";
    printer.printString(instruction.Text("axis"));
  }
  for (const auto& [keyword, value] : trailing) {
    printer << (keyword == "," ? "" : " ") << keyword << ' ' << value << " : " << value.getType();
  }
  printer << ')';
  if (!outs.empty())
    printer << " outs(" << ValueRange(outs) << " : " << ValueRange(outs).getTypes() << ')';
  printer.printOptionalAttrDict(outside);
}

ParseResult ParseCall(OpAsmParser& parser, OperationState& state, const OpSpec& spec) {
  SmallVector<Written> written;
  const auto item = [&]() -> ParseResult {
    StringRef keyword;
    SmallVector<Operand> operands;
    if (succeeded(parser.parseOptionalKeyword(&keyword))
            ? parser.parseOperandList(operands, OpAsmParser::Delimiter::Paren)
            : parser.parseOperand(operands.emplace_back())) {
      return failure();
    }
    for (const Operand& operand : operands) written.push_back({operand, {}, false, keyword});
    return success();
  };
  if (parser.parseLParen() || parser.parseCommaSeparatedList(item) || ParseTypes(parser, written) ||
      parser.parseRParen() || ParseOptions(parser, state.attributes, spec.options) ||
      parser.parseOptionalArrowTypeList(state.types)) {
    return failure();
  }
  return Place(parser, state, spec, llvm::to_vector(llvm::seq(spec.slots.size())), written, true);
}

void PrintCall(OpAsmPrinter& printer, Operation* op) {
  const Instruction instruction(op);
  std::string_view open;
  printer << '(';
  for (const auto [i, slot] : llvm::enumerate(instruction.spec().slots)) {
    if (instruction.Slot(i).empty()) continue;
    if (!open.empty() && slot.keyword != open) printer << ')';
    if (i > 0) printer << ", ";
    if (!slot.keyword.empty() && slot.keyword != open) printer << slot.keyword << '(';
    open = slot.keyword;
    printer << instruction.Slot(i);
  }
  printer << (open.empty() ? "" : ")") << " : " << op->getOperandTypes() << ')';
  printer.printOptionalAttrDict(op->getAttrDictionary().getValue(), {"operandSegmentSizes"});
  printer.printOptionalArrowTypeList(op->getResultTypes());
}

ParseResult ParseFifoOpen(OpAsmParser& parser, OperationState& state, const OpSpec& spec) {
  SmallVector<Written> written;
  SmallVector<size_t> slots;
  const auto item = [&]() -> ParseResult {
    const llvm::SMLoc at = parser.getCurrentLocation();
    size_t slot = written.size();
    if (StringRef key; succeeded(parser.parseOptionalKeyword(&key))) {
      slot = std::ranges::find(spec.slots, std::string_view(key), &SlotSpec::name) -
             spec.slots.begin();
      if (parser.parseEqual()) return failure();
    }
    if (slot >= spec.slots.size() || llvm::is_contained(slots, slot)) {
      return parser.emitError(at) << "this operand is unknown or given twice; the op takes "
                                  << Signature(spec, llvm::to_vector(llvm::seq(spec.slots.size())),
                                               true);
    }
    slots.push_back(slot);
    Written& w = written.emplace_back();
    return failure(parser.parseOperand(w.operand) || parser.parseColon() ||
                   parseType(parser, w.type));
  };
  if (parseKeys(parser, state.attributes) ||
      parser.parseCommaSeparatedList(OpAsmParser::Delimiter::Paren, item) ||
      parseKeys(parser, state.attributes) || parser.parseOptionalArrowTypeList(state.types)) {
    return failure();
  }
  return Resolve(parser, state, spec, written, slots);
}

void PrintFifoOpen(OpAsmPrinter& printer, Operation* op) {
  const Instruction instruction(op);
  printer << ' ';
  printKeys(printer, op, {});
  printer << " (";
  llvm::ListSeparator comma;
  for (const auto [i, slot] : llvm::enumerate(instruction.spec().slots)) {
    for (const Value value : instruction.Slot(i)) {
      printer << StringRef(comma);
      if (op->getNumResults() == 0) printer << slot.name << " = ";
      printer << value << " : " << value.getType();
    }
  }
  printer << ')';
  printer.printOptionalArrowTypeList(op->getResultTypes());
}

}  // namespace tileweave::pto
