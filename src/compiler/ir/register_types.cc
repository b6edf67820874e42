// Reads and prints the types of vector and predicate registers.
#include "compiler/ir/register_types.h"

namespace tileweave::pto {
namespace {

// Far more than the register file holds.
constexpr int64_t kMaxLanes = 1 << 16;

}  // namespace

Attribute ParseLayout(mlir::AsmParser& parser) {
  SmallVector<std::string> entries;
  const auto entry = [&]() -> ParseResult {
    StringRef key;
    int64_t value = 0;
    const llvm::SMLoc at = parser.getCurrentLocation();
    const auto keys =
        Words("contiguous deinterleaved block_deinterleaved num_groups slots lane_stride");
    if (failed(parser.parseOptionalKeyword(&key, keys)))
      return parser.emitError(at, "a layout has only: " + llvm::join(keys, ", "));
    if (key != "contiguous" && (parser.parseEqual() || parser.parseInteger(value)))
      return failure();
    if (key != "contiguous" && value < 1) return parser.emitError(at, key + " must be positive");
    if (key.ends_with("deinterleaved") && value != 2 && value != 4)
      return parser.emitError(at, key + " must be 2 or 4");
    entries.push_back(value == 0 ? key.str() : fmt::format("{} = {}", key, value));
    return success();
  };
  if (parser.parseCommaSeparatedList(mlir::AsmParser::Delimiter::LessGreater, entry)) return {};
  return LayoutAttr::get(parser.getContext(), llvm::join(entries, ", "));
}

Type ParseRegisterType(mlir::AsmParser& parser, StringRef mnemonic) {
  const bool is_logical = mnemonic.starts_with("vmi."), is_mask = mnemonic.ends_with("mask");
  const auto refuse = [&](const std::string& message) -> Type {
    parser.emitError(parser.getNameLoc(), message);
    return {};
  };
  SmallVector<int64_t> shape;
  if (parser.parseLess() || parser.parseDimensionList(shape, false)) return {};
  if (shape.size() != (is_mask && !is_logical ? 0 : 1) ||
      (!shape.empty() && (shape[0] < 1 || shape[0] > kMaxLanes)))
    return refuse(fmt::format(
        "a register has 1 to {} lanes, as in !pto.vreg<64xf32>, or is like !pto.mask<b32>",
        kMaxLanes));
  Type element = mlir::NoneType::get(parser.getContext());
  int64_t width = 0;
  if (StringRef bits; !is_mask) {
    if (parser.parseType(element)) return {};
    width = Bytes(ElementOf(element));
    if (!isa<Bf16PairType>(element) &&
        (!IsScalar(element) || ElementOf(element) == Element::kOther))
      return refuse(fmt::format("{} is no element of a register", element));
    if (is_logical ? width > 4 : shape[0] * width != kRegisterBytes)
      return refuse(is_logical ? "VMI has elements of 8, 16 and 32 bits"
                               : "a register has 256 bytes");
  } else if (succeeded(parser.parseOptionalKeyword(&bits, {"b8", "b16", "b32"}))) {
    width = bits == "b8" ? 1 : bits == "b16" ? 2 : 4;
  } else if (!is_logical || failed(parser.parseOptionalKeyword("pred"))) {
    return refuse("a mask is for b8, b16 or b32, or in VMI for any, as pred");
  }
  LayoutAttr layout;
  if (is_logical && succeeded(parser.parseOptionalComma()) && parser.parseAttribute(layout))
    return {};
  if (parser.parseGreater()) return {};
  if (is_mask && width == 0 && layout) return refuse("a mask of pred has no layout");
  return RegisterType::get(parser.getContext(), is_logical,
                           shape.empty() ? kRegisterBytes / width : shape[0], width, element,
                           layout ? layout.getText() : "");
}

void PrintRegisterType(RegisterType type, mlir::AsmPrinter& printer) {
  printer << (type.getLogical() ? "vmi." : "") << (type.IsMask() ? "mask<" : "vreg<");
  if (type.getLogical() || !type.IsMask()) printer << type.getLanes() << 'x';
  if (!type.IsMask()) printer << type.getElementType();
  if (type.IsMask())
    printer << (type.getWidth() == 0 ? "pred" : fmt::format("b{}", 8 * type.getWidth()));
  if (!type.getLayout().empty())
    printer << ", " << LayoutAttr::get(type.getContext(), type.getLayout());
  printer << '>';
}

RegisterType VectorOf(Type element) {
  const int64_t width = Bytes(ElementOf(element));
  return RegisterType::get(element.getContext(), false, kRegisterBytes / width, width, element, "");
}

RegisterType MaskOf(MLIRContext* context, int64_t width) {
  return RegisterType::get(context, false, kRegisterBytes / width, width,
                           mlir::NoneType::get(context), "");
}

bool RegisterType::IsMask() const { return llvm::isa<mlir::NoneType>(getElementType()); }

int64_t RegisterType::getBytes() const {
  return getLanes() * (IsMask() && getLogical() ? 1 : getWidth());
}

RegisterType RegisterType::Plain() const {
  return get(getContext(), getLogical(), getLanes(), getWidth(), getElementType(), "");
}

Element RegisterType::LaneElement() const {
  if (!IsMask() && !llvm::isa<Bf16PairType>(getElementType()) &&
      !(getLogical() && getElementType().isSignlessInteger()))
    return ElementOf(getElementType());
  return UnsignedOf(getBytes() / getLanes());
}

}  // namespace tileweave::pto
