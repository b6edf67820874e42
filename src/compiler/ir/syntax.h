// The parts of op syntax that TableGen's formats cannot express. The generated code looks for the
// names parseX and printX.
#pragma once

#include "compiler/ir/dialect.h"

namespace tileweave::pto {

using Operand = OpAsmParser::UnresolvedOperand;

// For something of the pto dialect that is not in its tile level.
std::string UnsupportedMessage(StringRef name, StringRef what);

// A bare case of a choice, such as RINT.
ParseResult ParseCase(mlir::AsmParser& parser, StringRef kind, ChoiceAttr& choice);
// An optional `{...}`. Where `options` says what kind a key has, its value may be `<case>`.
ParseResult ParseOptions(OpAsmParser& parser, mlir::NamedAttrList& attrs,
                         std::span<const OptionSpec> options);
// Reports an attribute of the wrong kind, which MLIR would otherwise drop.
ParseResult CheckOptions(OpAsmParser& parser, OperationState& state);
// Records how many operands each slot has, if the op needs that.
void SetSegments(OperationState& state, ArrayRef<int32_t> sizes);

ParseResult ParseInsOuts(OpAsmParser& parser, OperationState& state, const OpSpec& spec);
void PrintInsOuts(OpAsmPrinter& printer, Operation* op);
ParseResult ParseCall(OpAsmParser& parser, OperationState& state, const OpSpec& spec);
void PrintCall(OpAsmPrinter& printer, Operation* op);
ParseResult ParseFifoOpen(OpAsmParser& parser, OperationState& state, const OpSpec& spec);
void PrintFifoOpen(OpAsmPrinter& printer, Operation* op);

// NOLINTBEGIN(readability-identifier-naming)

// A type, whose prefix may be left out if it is a tile, a pointer or a tensor view.
ParseResult parseType(mlir::AsmParser& parser, Type& type);
inline void printType(OpAsmPrinter& printer, Operation*, Type type) { printer << type; }

// `<case>`, `"case"` or the whole attribute. They differ in what they print.
ParseResult parseChoice(OpAsmParser& parser, ChoiceAttr& choice, StringRef kind);
void printChoice(OpAsmPrinter& printer, Operation*, ChoiceAttr choice, StringRef kind);
inline ParseResult parseQualified(OpAsmParser& parser, ChoiceAttr& choice, StringRef kind) {
  return parseChoice(parser, choice, kind);
}
inline void printQualified(OpAsmPrinter& printer, Operation*, Attribute choice, StringRef) {
  printer << choice;
}

// A dictionary whose integers have no types.
ParseResult parseKeys(OpAsmParser& parser, mlir::NamedAttrList& attrs);
void printKeys(OpAsmPrinter& printer, Operation* op, mlir::DictionaryAttr attrs);

// A literal or a value.
ParseResult parseId(OpAsmParser& parser, mlir::IntegerAttr& literal, std::optional<Operand>& value);
void printId(OpAsmPrinter& printer, Operation*, mlir::IntegerAttr literal, Value value);

// `[class, id, mode]`, where the brackets and the mode are optional.
ParseResult parseToken(OpAsmParser& parser, ChoiceAttr& pipe, mlir::IntegerAttr& literal,
                       std::optional<Operand>& value, mlir::IntegerAttr& mode);
void printToken(OpAsmPrinter& printer, Operation* op, ChoiceAttr pipe, mlir::IntegerAttr literal,
                Value value, mlir::IntegerAttr mode);

// `entry, pipe : types`, where the entry is optional.
ParseResult parseFreed(OpAsmParser& parser, std::optional<Operand>& entry, Type& type,
                       Operand& pipe);
void printFreed(OpAsmPrinter& printer, Operation*, Value entry, Type type, Value pipe);

// NOLINTEND(readability-identifier-naming)

}  // namespace tileweave::pto
