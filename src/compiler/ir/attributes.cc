#include "compiler/ir/dialect.h"
#include "compiler/ir/register_types.h"
#include "compiler/ir/syntax.h"
#include "mlir/IR/DialectImplementation.h"

#define GET_ATTRDEF_CLASSES
#include "llvm/ADT/StringSwitch.h"
#include "pto/attributes.cc.inc"

namespace tileweave::pto {
namespace {

const ChoiceSpec* FindChoice(StringRef kind) {
  const auto* found =
      std::ranges::find(PtoDialect::kChoices, std::string_view(kind), &ChoiceSpec::name);
  return found == std::end(PtoDialect::kChoices) ? nullptr : found;
}

Attribute ParseEpilogue(mlir::AsmParser& parser) {
  ChoiceAttr layout, quant, relu;
  const auto field = [&](StringRef key, StringRef kind, ChoiceAttr& value) {
    return failure(parser.parseKeyword(key) || parser.parseEqual() ||
                   ParseCase(parser, kind, value));
  };
  if (parser.parseLess() || failed(field("layout", "fixpipe_layout", layout)) ||
      parser.parseComma() || failed(field("quant", "fixpipe_quant", quant)) ||
      parser.parseComma() || failed(field("relu", "relu_pre_mode", relu)) ||
      parser.parseGreater()) {
    return {};
  }
  return EpilogueAttr::get(parser.getContext(), layout, quant, relu);
}

}  // namespace

void PtoDialect::registerAttributes() { addAttributes<ChoiceAttr, EpilogueAttr, LayoutAttr>(); }

ChoiceAttr ChoiceAttr::find(MLIRContext* context, StringRef kind, StringRef text) {
  const ChoiceSpec* spec = FindChoice(kind);
  if (spec == nullptr) return {};
  if (kind == "address_space") {
    text = llvm::StringSwitch<StringRef>(text)
               .Case("ub", "vec")
               .Case("l1", "mat")
               .Case("l0a", "left")
               .Case("l0b", "right")
               .Case("l0c", "acc")
               .Case("bt", "bias")
               .Case("fb", "scaling")
               .Default(text);
  }
  for (const auto [index, entry] : llvm::enumerate(Words(spec->cases))) {
    if (entry.split('=').first.equals_insensitive(text)) {
      return get(context, spec - PtoDialect::kChoices, index);
    }
  }
  return {};
}

StringRef ChoiceAttr::text() const { return Words(spec().cases)[getIndex()].split('=').first; }

std::string ChoiceAttr::isa() const {
  const auto [text, renamed] = Words(spec().cases)[getIndex()].split('=');
  return fmt::format("{}{}{}", spec().isa,
                     spec().isa.empty() ? "" : "::", renamed.empty() ? text : renamed);
}

ParseResult ParseCase(mlir::AsmParser& parser, StringRef kind, ChoiceAttr& choice) {
  const llvm::SMLoc at = parser.getCurrentLocation();
  std::string text;
  if (parser.parseKeywordOrString(&text)) return failure();
  choice = ChoiceAttr::find(parser.getContext(), kind, text);
  if (choice) return success();
  SmallVector<StringRef, 16> cases = Words(FindChoice(kind)->cases);
  for (StringRef& entry : cases) entry = entry.split('=').first;
  return parser.emitError(at) << kind << " is '" << text
                              << "', but must be one of: " << llvm::join(cases, ", ");
}

Attribute PtoDialect::parseAttribute(mlir::DialectAsmParser& parser, Type) const {
  StringRef kind;
  if (parser.parseKeyword(&kind)) return {};
  if (kind == "acc_push_epilogue") return ParseEpilogue(parser);
  if (kind == "vmi.layout") return ParseLayout(parser);
  if (FindChoice(kind) == nullptr) {
    parser.emitError(parser.getNameLoc(), UnsupportedMessage("#pto." + kind.str(), "attribute"));
    return {};
  }
  ChoiceAttr choice;
  const bool angled = succeeded(parser.parseOptionalLess());
  if (ParseCase(parser, kind, choice) || (angled && parser.parseGreater())) return {};
  return choice;
}

void PtoDialect::printAttribute(Attribute attr, mlir::DialectAsmPrinter& printer) const {
  if (auto epilogue = dyn_cast<EpilogueAttr>(attr)) {
    printer << fmt::format("acc_push_epilogue<layout = {}, quant = {}, relu = {}>",
                           epilogue.getLayout().text(), epilogue.getQuant().text(),
                           epilogue.getRelu().text());
    return;
  }
  if (auto layout = dyn_cast<LayoutAttr>(attr))
    return (void)(printer << "vmi.layout<" << layout.getText() << '>');
  const auto choice = cast<ChoiceAttr>(attr);
  const bool angled = choice.spec().angled;
  printer << choice.spec().name << (angled ? "<" : " ") << choice.text() << (angled ? ">" : "");
}

bool IsChoice(Attribute attr, StringRef kind) {
  const auto choice = dyn_cast_or_null<ChoiceAttr>(attr);
  return choice && StringRef(choice.spec().name) == kind;
}

bool IsEndpoint(Attribute attr) {
  return IsChoice(attr, "pipe") || IsChoice(attr, "sync_op_type") ||
         IsChoice(attr, "pipe_event_type");
}

std::optional<Pipe> PipeOf(ChoiceAttr endpoint) {
  if (!IsChoice(endpoint, "pipe"))
    endpoint = ChoiceAttr::find(endpoint.getContext(), "pipe", endpoint.isa());
  if (endpoint.getIndex() > static_cast<unsigned>(Pipe::kAll)) return std::nullopt;
  return static_cast<Pipe>(endpoint.getIndex());
}

ChoiceAttr PipeAttr(MLIRContext* context, Pipe pipe) {
  return ChoiceAttr::find(context, "pipe", fmt::format("PIPE_{}", Name(pipe)));
}

bool IsSmallInteger(Attribute attr) {
  const auto integer = dyn_cast_or_null<mlir::IntegerAttr>(attr);
  return integer && integer.getValue().getBitWidth() >= 1 && integer.getValue().getBitWidth() <= 64;
}

int64_t IntegerOf(mlir::IntegerAttr attr) {
  const llvm::APInt value = attr.getValue();
  const bool is_unsigned = value.getBitWidth() == 1 || attr.getType().isUnsignedInteger();
  return is_unsigned ? static_cast<int64_t>(value.getZExtValue()) : value.getSExtValue();
}

}  // namespace tileweave::pto
