#include "compiler/ir/syntax.h"

#include "compiler/ir/import/subsets.h"

namespace tileweave::pto {
namespace {

using Delimiter = OpAsmParser::Delimiter;

constexpr StringRef kSegments = "operandSegmentSizes";

// `, key = [values]`
ParseResult ParseIndexList(OpAsmParser& parser, StringRef key, SmallVector<Operand>& values) {
  return failure(parser.parseComma() || parser.parseKeyword(key) || parser.parseEqual() ||
                 parser.parseOperandList(values, Delimiter::Square));
}

ParseResult ResolveIndices(OpAsmParser& parser, ArrayRef<Operand> values, OperationState& state) {
  return parser.resolveOperands(values, parser.getBuilder().getIndexType(), state.operands);
}

// The extent that a value gives to an inferred type.
int64_t LiteralExtent(Value value) {
  Operation* op = value.getDefiningOp();
  const Attribute literal =
      isa_and_nonnull<arith::ConstantOp>(op) ? op->getAttr("value") : Attribute();
  if (!IsSmallInteger(literal)) return kDynamic;
  const int64_t extent = IntegerOf(cast<mlir::IntegerAttr>(literal));
  return extent < 0 ? kDynamic : extent;
}

}  // namespace

std::string UnsupportedMessage(StringRef name, StringRef what) {
  return fmt::format(
      "{} is not supported: it is no {} of the tile level, VPTO or VMI, and SIMT is not compiled",
      name, what);
}

ParseResult ParseOptions(OpAsmParser& parser, mlir::NamedAttrList& attrs,
                         std::span<const OptionSpec> options) {
  return parser.parseCommaSeparatedList(Delimiter::OptionalBraces, [&]() -> ParseResult {
    const llvm::SMLoc at = parser.getCurrentLocation();
    std::string key;
    if (parser.parseKeywordOrString(&key)) return failure();
    if (key == "sat_mode") key = "satmode";
    if (key == "auto") key = "autoAlloc";
    if (key.empty() || attrs.get(key))
      return parser.emitError(at) << "the key '" << key << "' is empty or given twice";
    Attribute value = parser.getBuilder().getUnitAttr();
    if (succeeded(parser.parseOptionalEqual())) {
      const auto option = std::ranges::find(options, key, &OptionSpec::name);
      const bool is_choice =
          option != options.end() &&
          !llvm::is_contained({"integer", "bool", "string", "epilogue"}, option->kind);
      ChoiceAttr choice;
      if (is_choice ? parseChoice(parser, choice, option->kind) : parser.parseAttribute(value))
        return failure();
      if (choice) value = choice;
    }
    attrs.append(key, value);
    return success();
  });
}

ParseResult CheckOptions(OpAsmParser& parser, OperationState& state) {
  return state.name.verifyInherentAttrs(state.attributes, [&] {
    return parser.emitError(parser.getNameLoc()) << state.name.getStringRef() << ": ";
  });
}

void SetSegments(OperationState& state, ArrayRef<int32_t> sizes) {
  if (!state.name.hasTrait<mlir::OpTrait::AttrSizedOperandSegments>()) return;
  state.attributes.set(kSegments, mlir::DenseI32ArrayAttr::get(state.getContext(), sizes));
}

ParseResult parseChoice(OpAsmParser& parser, ChoiceAttr& choice, StringRef kind) {
  if (succeeded(parser.parseOptionalLess()))
    return failure(ParseCase(parser, kind, choice) || parser.parseGreater());
  const llvm::SMLoc at = parser.getCurrentLocation();
  Attribute attr;
  if (parser.parseAttribute(attr)) return failure();
  choice = dyn_cast<ChoiceAttr>(attr);
  if (auto text = dyn_cast<mlir::StringAttr>(attr)) {
    choice = ChoiceAttr::find(parser.getContext(),
                              text.strref().starts_with("PIPE_") ? "pipe" : kind, text);
  }
  if (choice) return success();
  return parser.emitError(at) << "expected a " << kind << ", not " << attr;
}

void printChoice(OpAsmPrinter& printer, Operation*, ChoiceAttr choice, StringRef kind) {
  if (IsChoice(choice, kind) && kind != "sync_op_type") {
    printer << '<' << choice.text() << '>';
  } else {
    printer << Attribute(choice);
  }
}

ParseResult parseKeys(OpAsmParser& parser, mlir::NamedAttrList& attrs) {
  static constexpr OptionSpec kLocation = {"location", "address_space", "", false};
  return ParseOptions(parser, attrs, {&kLocation, 1});
}

void printKeys(OpAsmPrinter& printer, Operation* op, mlir::DictionaryAttr) {
  // Other readers of the format want the keys in this order.
  const auto order = Words(
      "id name size location autoAlloc base dir_mask slot_size slot_num local_slot_num flag_base "
      "nosplit");
  SmallVector<mlir::NamedAttribute> attrs;
  for (const StringRef key : order) {
    if (const auto attr = op->getAttrDictionary().getNamed(key)) attrs.push_back(*attr);
  }
  for (const mlir::NamedAttribute attr : op->getAttrDictionary()) {
    if (attr.getName() != kSegments && !llvm::is_contained(order, attr.getName().strref()))
      attrs.push_back(attr);
  }
  printer << '{';
  llvm::interleaveComma(attrs, printer, [&](mlir::NamedAttribute attr) {
    printer.printKeywordOrString(attr.getName() == "autoAlloc" ? "auto" : attr.getName().strref());
    printer << " = ";
    if (IsSmallInteger(attr.getValue()) && !isa<mlir::BoolAttr>(attr.getValue())) {
      printer << IntegerOf(cast<mlir::IntegerAttr>(attr.getValue()));
    } else {
      printer << attr.getValue();
    }
  });
  printer << '}';
}

ParseResult parseId(OpAsmParser& parser, mlir::IntegerAttr& literal,
                    std::optional<Operand>& value) {
  Operand operand;
  if (const mlir::OptionalParseResult found = parser.parseOptionalOperand(operand);
      found.has_value()) {
    value = operand;
    return *found;
  }
  int32_t id = 0;
  if (parser.parseInteger(id)) return failure();
  literal = parser.getBuilder().getI32IntegerAttr(id);
  return success();
}

void printId(OpAsmPrinter& printer, Operation*, mlir::IntegerAttr literal, Value value) {
  if (value) {
    printer << value;
  } else if (literal) {
    printer << IntegerOf(literal);
  }
}

ParseResult parseToken(OpAsmParser& parser, ChoiceAttr& pipe, mlir::IntegerAttr& literal,
                       std::optional<Operand>& value, mlir::IntegerAttr& mode) {
  const bool bracketed = succeeded(parser.parseOptionalLSquare());
  if (parseChoice(parser, pipe, "sync_op_type") || parser.parseComma() ||
      parseId(parser, literal, value))
    return failure();
  if (int32_t number = 0; succeeded(parser.parseOptionalComma())) {
    if (parser.parseInteger(number)) return failure();
    mode = parser.getBuilder().getI32IntegerAttr(number);
  }
  return failure(bracketed && parser.parseRSquare());
}

void printToken(OpAsmPrinter& printer, Operation* op, ChoiceAttr pipe, mlir::IntegerAttr literal,
                Value value, mlir::IntegerAttr mode) {
  printer << '[' << Attribute(pipe) << ", ";
  printId(printer, op, literal, value);
  if (mode) printer << ", " << IntegerOf(mode);
  printer << ']';
}

ParseResult parseFreed(OpAsmParser& parser, std::optional<Operand>& entry, Type& type,
                       Operand& pipe) {
  if (parser.parseOperand(pipe)) return failure();
  if (succeeded(parser.parseOptionalComma())) {
    entry = pipe;
    if (parser.parseOperand(pipe)) return failure();
  }
  FifoType handle;
  return failure(parser.parseColon() ||
                 (entry && (parseType(parser, type) || parser.parseComma())) ||
                 parser.parseType(handle));
}

void printFreed(OpAsmPrinter& printer, Operation*, Value entry, Type type, Value pipe) {
  if (entry) printer << entry << ", ";
  printer << pipe << " : ";
  if (entry) printer << type << ", ";
  printer << pipe.getType();
}

ParseResult SubviewOp::parse(OpAsmParser& parser, OperationState& result) {
  Operand source;
  SmallVector<Operand> offsets, valid;
  SmallVector<int64_t> sizes;
  Type from, to;
  if (parser.parseOperand(source) || parser.parseOperandList(offsets, Delimiter::Square) ||
      parser.parseKeyword("sizes") ||
      parser.parseCommaSeparatedList(Delimiter::Square,
                                     [&] { return parser.parseInteger(sizes.emplace_back()); }) ||
      (succeeded(parser.parseOptionalKeyword("valid")) &&
       parser.parseOperandList(valid, 2, Delimiter::Square)) ||
      parser.parseOptionalAttrDict(result.attributes) || parser.parseColon() ||
      parseType(parser, from) ||
      (succeeded(parser.parseOptionalArrow()) && parseType(parser, to)) ||
      parser.resolveOperand(source, from, result.operands) ||
      ResolveIndices(parser, offsets, result) || ResolveIndices(parser, valid, result)) {
    return failure();
  }
  const auto parent = dyn_cast<TileType>(from);
  if (!parent || sizes.size() != 2 || sizes[0] < 1 || sizes[1] < 1 || sizes[0] > parent->rows ||
      sizes[1] > parent->cols) {
    return parser.emitError(
        parser.getNameLoc(),
        fmt::format("sizes are [{}], but must be the two extents of a window of {}",
                    fmt::join(sizes, ", "), from));
  }
  if (!to) {
    TileFormat format = parent.getFormat();
    format.rows = sizes[0];
    format.cols = sizes[1];
    format.valid_rows =
        valid.empty() ? sizes[0] : std::min(sizes[0], LiteralExtent(result.operands.end()[-2]));
    format.valid_cols =
        valid.empty() ? sizes[1] : std::min(sizes[1], LiteralExtent(result.operands.back()));
    if (valid.empty() && offsets.size() == 2 && result.attributes.get(kSubsetAttr)) {
      format.valid_rows = SubsetValid(parent->rows, parent->valid_rows,
                                      LiteralExtent(result.operands[1]), sizes[0]);
      format.valid_cols = SubsetValid(parent->cols, parent->valid_cols,
                                      LiteralExtent(result.operands[2]), sizes[1]);
    }
    to = TileType::get(parser.getContext(), format, parent.getElementType());
  }
  const int32_t has_valid = valid.empty() ? 0 : 1;
  SetSegments(result, {1, static_cast<int32_t>(offsets.size()), has_valid, has_valid});
  result.attributes.set("sizes", parser.getBuilder().getI64ArrayAttr(sizes));
  result.addTypes(to);
  return success();
}

void SubviewOp::print(OpAsmPrinter& printer) {
  printer << ' ' << getSource() << '[' << getOffsets() << "] sizes " << getSizes();
  if (getValidRow() && getValidCol())
    printer << " valid [" << getValidRow() << ", " << getValidCol() << ']';
  printer.printOptionalAttrDict((*this)->getAttrs(), {kSegments, "sizes"});
  printer << " : " << getSource().getType() << " -> " << getType();
}

ParseResult MakeViewOp::parse(OpAsmParser& parser, OperationState& result) {
  static constexpr OptionSpec kLayout = {"layout", "layout", "", false};
  Operand source;
  SmallVector<Operand> shape, strides;
  Type view;
  if (parser.parseOperand(source) || ParseIndexList(parser, "shape", shape) ||
      ParseIndexList(parser, "strides", strides) ||
      ParseOptions(parser, result.attributes, {&kLayout, 1}) || parser.parseColon() ||
      parseType(parser, view)) {
    return failure();
  }
  if (!IsView(view))
    return parser.emitError(parser.getNameLoc()) << "the result must be a view, not " << view;
  SetSegments(result,
              {1, static_cast<int32_t>(shape.size()), static_cast<int32_t>(strides.size())});
  result.addTypes(view);
  const Type pointer = PointerType::get(parser.getContext(), ElementType(view), Space::kGlobal);
  return failure(parser.resolveOperand(source, pointer, result.operands) ||
                 ResolveIndices(parser, shape, result) || ResolveIndices(parser, strides, result) ||
                 CheckOptions(parser, result));
}

void MakeViewOp::print(OpAsmPrinter& printer) {
  printer << ' ' << getSource() << ", shape = [" << getShape() << "], strides = [" << getStrides()
          << ']';
  printer.printOptionalAttrDict((*this)->getAttrs(), {kSegments});
  printer << " : " << getType();
}

ParseResult PartitionOp::parse(OpAsmParser& parser, OperationState& result) {
  Operand source;
  SmallVector<Operand> offsets, sizes;
  Type from, to;
  if (parser.parseOperand(source) || ParseIndexList(parser, "offsets", offsets) ||
      ParseIndexList(parser, "sizes", sizes) || parser.parseOptionalAttrDict(result.attributes) ||
      parser.parseColon() || parseType(parser, from) ||
      (succeeded(parser.parseOptionalArrow()) && parseType(parser, to)) ||
      parser.resolveOperand(source, from, result.operands) ||
      ResolveIndices(parser, offsets, result) || ResolveIndices(parser, sizes, result)) {
    return failure();
  }
  if (!IsView(from) || sizes.size() != ViewShape(from).size()) {
    return parser.emitError(parser.getNameLoc(),
                            fmt::format("there are {} sizes, but there must be one for each extent "
                                        "of a view, and the source is {}",
                                        sizes.size(), from));
  }
  if (!to) {
    const auto shape =
        llvm::map_to_vector(ArrayRef(result.operands).take_back(sizes.size()), LiteralExtent);
    to = WindowType::get(parser.getContext(), shape, ElementType(from));
  }
  SetSegments(result,
              {1, static_cast<int32_t>(offsets.size()), static_cast<int32_t>(sizes.size())});
  result.addTypes(to);
  return success();
}

void PartitionOp::print(OpAsmPrinter& printer) {
  printer << ' ' << getSource() << ", offsets = [" << getOffsets() << "], sizes = [" << getSizes()
          << ']';
  printer.printOptionalAttrDict((*this)->getAttrs(), {kSegments});
  printer << " : " << getSource().getType() << " -> " << getType();
}

ParseResult InvalidateOp::parse(OpAsmParser& parser, OperationState& result) {
  if (succeeded(parser.parseOptionalKeyword("all"))) {
    ChoiceAttr space;
    if (parseChoice(parser, space, "address_space")) return failure();
    result.addAttribute("space", space);
    return CheckOptions(parser, result);
  }
  Operand address;
  Type type;
  return failure(parser.parseOperand(address) || parser.parseKeyword("single_cache_line") ||
                 parser.parseColon() || parseType(parser, type) ||
                 parser.resolveOperand(address, type, result.operands));
}

void InvalidateOp::print(OpAsmPrinter& printer) {
  if (getAddr()) {
    printer << ' ' << getAddr() << " single_cache_line : " << getAddr().getType();
  } else {
    printer << " all #pto.address_space<gm>";
  }
}

ParseResult SyncAllOp::parse(OpAsmParser& parser, OperationState& result) {
  SmallVector<Operand> operands;
  SmallVector<Type> types;
  ChoiceAttr mode, cores;
  if (parser.parseLParen() || parser.parseOperandList(operands) ||
      parser.parseOptionalColonTypeList(types) || parser.parseRParen() ||
      parser.parseKeyword("mode") || parser.parseEqual() ||
      parseChoice(parser, mode, "sync_all_mode") || parser.parseComma() ||
      parser.parseKeyword("core_type") || parser.parseEqual() ||
      parseChoice(parser, cores, "sync_core_type") ||
      parser.resolveOperands(operands, types, parser.getNameLoc(), result.operands)) {
    return failure();
  }
  if (operands.size() > 2) {
    return parser.emitError(parser.getNameLoc())
           << "there are " << operands.size()
           << " operands, but only a workspace and a count are taken";
  }
  result.addAttribute("mode", mode);
  result.addAttribute("core_type", cores);
  SetSegments(result, {!operands.empty(), operands.size() == 2});
  return CheckOptions(parser, result);
}

void SyncAllOp::print(OpAsmPrinter& printer) {
  printer << '(' << getOperands();
  if (getNumOperands() > 0) printer << " : " << getOperandTypes();
  printer << ") mode = " << Attribute(getMode()) << ", core_type = " << Attribute(getCoreType());
}

}  // namespace tileweave::pto
