// Reads and prints the dialect's types. A type that parses is well formed.
#include <cstring>

#include "compiler/ir/dialect.h"
#include "compiler/ir/register_types.h"
#include "compiler/ir/syntax.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/IR/DialectImplementation.h"

#define GET_TYPEDEF_CLASSES
#include "pto/types.cc.inc"

namespace tileweave::pto {
namespace {

using mlir::AsmParser;
using mlir::AsmPrinter;

// Far beyond any buffer, and small enough that no product of extents overflows.
constexpr int64_t kMaxTileExtent = 1 << 24;
constexpr int64_t kMaxStackElements = 1 << 20;
constexpr size_t kMaxViewRank = 5;
constexpr std::array<StringRef, 3> kOrders = {"none_box", "row_major", "col_major"};

template <typename... Args>
ParseResult Malformed(AsmParser& parser, fmt::format_string<Args...> format, Args&&... args) {
  return parser.emitError(parser.getCurrentLocation(),
                          fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
std::nullptr_t NoType(AsmParser& parser, fmt::format_string<Args...> format, Args&&... args) {
  (void)Malformed(parser, format, std::forward<Args>(args)...);
  return nullptr;
}

ParseResult ParseElement(AsmParser& parser, Type& element) {
  if (parser.parseType(element)) return failure();
  if (ElementType(element) == element && ElementOf(element) != Element::kOther) return success();
  return Malformed(
      parser, "{} is no element type: those are integers of 8 to 64 bits and the float formats",
      element);
}

ParseResult ParseSpace(AsmParser& parser, Space& space) {
  ChoiceAttr choice;
  if (ParseCase(parser, "address_space", choice)) return failure();
  space = static_cast<Space>(choice.getIndex());
  return success();
}

ParseResult ParseExtent(AsmParser& parser, int64_t& extent) {
  if (succeeded(parser.parseOptionalQuestion())) {
    extent = kDynamic;
    return success();
  }
  if (parser.parseInteger(extent)) return failure();
  // Some producers write the library's -1 for `?`.
  if (extent == -1) extent = kDynamic;
  return success();
}

// One of `names`, or its number.
template <typename Enum>
ParseResult ParseNamed(AsmParser& parser, StringRef key, ArrayRef<StringRef> names, Enum& value) {
  int64_t index = -1;
  StringRef word;
  if (succeeded(parser.parseOptionalKeyword(&word))) {
    index = llvm::find(names, word) - names.begin();
  } else if (parser.parseInteger(index)) {
    return failure();
  }
  value = static_cast<Enum>(index);
  if (index >= 0 && index < std::ssize(names)) return success();
  return Malformed(parser, "{} is {}, but must be one of: {}", key,
                   word.empty() ? std::to_string(index) : word.str(), fmt::join(names, ", "));
}

ParseResult ParseTwoExtents(AsmParser& parser, bool before_type, int64_t& rows, int64_t& cols) {
  // MLIR would end the list at a sign.
  const char* text = parser.getCurrentLocation().getPointer();
  if (text[std::strspn(text, "0123456789x? ")] == '-')
    return Malformed(parser, "{} extent cannot be negative", before_type ? "an" : "a valid");
  SmallVector<int64_t> shape;
  if (parser.parseDimensionList(shape, true, before_type)) return failure();
  if (shape.size() != 2) return Malformed(parser, "a tile has 2 extents, not {}", shape.size());
  rows = shape[0];
  cols = shape[1];
  return success();
}

ParseResult ParseTileField(AsmParser& parser, StringRef key, TileFormat& f, Type& element) {
  if (key == "dtype") return ParseElement(parser, element);
  if (key == "rows") return ParseExtent(parser, f.rows);
  if (key == "cols") return ParseExtent(parser, f.cols);
  if (key == "v_row") return ParseExtent(parser, f.valid_rows);
  if (key == "v_col") return ParseExtent(parser, f.valid_cols);
  if (key == "valid") return ParseTwoExtents(parser, false, f.valid_rows, f.valid_cols);
  if (key == "slayout") return ParseNamed(parser, key, kOrders, f.inner);
  if (key == "fractal") return parser.parseInteger(f.fractal);
  if (key == "pad") return ParseNamed(parser, key, {"null", "zero", "max", "min"}, f.pad);
  if (key == "compact")
    return ParseNamed(parser, key, {"null", "normal", "row_plus_one"}, f.compact);
  if (key == "blayout") {
    int index = 0;
    if (ParseNamed(parser, key, ArrayRef(kOrders).drop_front(), index)) return failure();
    f.outer = static_cast<Order>(index + 1);
    return success();
  }
  return Malformed(parser, "a tile has no key '{}'", key);
}

ParseResult CheckTileFormat(AsmParser& parser, const TileFormat& f) {
  if (Owner(f.space) == Core::kAny) {
    return Malformed(parser, "a tile cannot be in {}: it needs a space on the chip", Name(f.space));
  }
  for (const auto& [name, extent, valid] :
       {std::tuple("rows", f.rows, f.valid_rows), std::tuple("columns", f.cols, f.valid_cols)}) {
    if (extent < 1 || extent > kMaxTileExtent) {
      return Malformed(parser, "a tile has {} {}, but must have a constant 1 to {}",
                       extent == kDynamic ? "?" : std::to_string(extent), name, kMaxTileExtent);
    }
    if (valid != kDynamic && (valid < 0 || valid > extent)) {
      return Malformed(parser, "a tile of {0} {1} has {2} valid {1}, but must have 0 to {0}",
                       extent, name, valid);
    }
  }
  if (f.fractal == 32 || f.fractal == 512 || f.fractal == 1024) return success();
  return Malformed(parser, "fractal is {}, but must be 32, 512 or 1024", f.fractal);
}

// What follows `<` and the first word, up to `>`. With `count`, that is a key too.
TileType ParseTileBody(AsmParser& parser, StringRef first, int64_t* count = nullptr) {
  TileFormat f;
  Type element;
  llvm::StringSet<> seen;
  if (first == "loc") {
    if (parser.parseEqual() || ParseSpace(parser, f.space)) return {};
  } else {
    const ChoiceAttr space = ChoiceAttr::find(parser.getContext(), "address_space", first);
    if (!space)
      return NoType(parser, "a tile starts with `loc=` or a space such as vec, not '{}'", first);
    f.space = static_cast<Space>(space.getIndex());
    if (parser.parseComma() || ParseTwoExtents(parser, true, f.rows, f.cols) ||
        ParseElement(parser, element))
      return {};
    seen = {"dtype", "rows", "cols"};
  }
  while (succeeded(parser.parseOptionalComma())) {
    StringRef key;
    if (parser.parseKeyword(&key) || parser.parseEqual()) return {};
    if (!seen.insert(key).second) return NoType(parser, "a tile's {} is given twice", key);
    const bool is_count = count != nullptr && key == "count";
    if (is_count ? parser.parseInteger(*count) : ParseTileField(parser, key, f, element)) return {};
  }
  for (const char* key : {"dtype", "rows", "cols"}) {
    if (!seen.contains(key)) return NoType(parser, "a tile's {} is missing", key);
  }
  if (!seen.contains("valid") && !seen.contains("v_row")) f.valid_rows = f.rows;
  if (!seen.contains("valid") && !seen.contains("v_col")) f.valid_cols = f.cols;
  if (f.space == Space::kLeft) f.outer = Order::kRowMajor;
  if (CheckTileFormat(parser, f) || parser.parseGreater()) return {};
  return TileType::get(parser.getContext(), f, element);
}

Type ParsePointerBody(AsmParser& parser) {
  Type element;
  Space space = Space::kGlobal;
  if (ParseElement(parser, element)) return {};
  if (succeeded(parser.parseOptionalComma()) && ParseSpace(parser, space)) return {};
  if (parser.parseGreater()) return {};
  return PointerType::get(parser.getContext(), element,
                          space == Space::kUnspecified ? Space::kGlobal : space);
}

template <typename View>
Type ParseViewBody(AsmParser& parser, ArrayRef<int64_t> shape) {
  Type element;
  if (shape.empty() || shape.size() > kMaxViewRank) {
    return NoType(parser, "a view has {} extents, but must have 1 to {}", shape.size(),
                  kMaxViewRank);
  }
  if (ParseElement(parser, element) || parser.parseGreater()) return {};
  return View::get(parser.getContext(), shape, element);
}

template <typename View>
Type ParseView(AsmParser& parser) {
  SmallVector<int64_t> shape;
  if (parser.parseLess() || parser.parseDimensionList(shape)) return {};
  return ParseViewBody<View>(parser, shape);
}

std::string ExtentText(int64_t extent) { return extent == kDynamic ? "?" : std::to_string(extent); }

void PrintShaped(AsmPrinter& printer, ArrayRef<int64_t> shape, Type element) {
  printer << '<';
  for (const int64_t extent : shape) printer << ExtentText(extent) << 'x';
  printer << element << '>';
}

}  // namespace

void PtoDialect::registerTypes() {
  addTypes<
#define GET_TYPEDEF_LIST
#include "pto/types.cc.inc"
      >();
}

Type PtoDialect::parseType(mlir::DialectAsmParser& parser) const {
  StringRef mnemonic;
  Type type;
  if (generatedTypeParser(parser, &mnemonic, type).has_value()) return type;
  if (llvm::is_contained(Words("vreg mask vmi.vreg vmi.mask"), mnemonic))
    return ParseRegisterType(parser, mnemonic);
  parser.emitError(parser.getNameLoc(), UnsupportedMessage("!pto." + mnemonic.str(), "type"));
  return {};
}

void PtoDialect::printType(Type type, mlir::DialectAsmPrinter& printer) const {
  if (auto vector = dyn_cast<RegisterType>(type)) return PrintRegisterType(vector, printer);
  (void)generatedTypePrinter(type, printer);
}

ParseResult parseType(AsmParser& parser, Type& type) {
  if (failed(parser.parseOptionalLess())) return parser.parseType(type);
  StringRef first;
  SmallVector<int64_t> shape;
  if (succeeded(parser.parseOptionalKeyword(
          &first, {"loc", "vec", "mat", "left", "right", "acc", "bias", "scaling"}))) {
    type = ParseTileBody(parser, first);
  } else if (succeeded(parser.parseDimensionList(shape))) {
    type = shape.empty() ? ParsePointerBody(parser) : ParseViewBody<TensorViewType>(parser, shape);
  }
  return success(type != nullptr);
}

const TileFormat* TileType::operator->() const { return &getImpl()->format; }

Type TileType::parse(AsmParser& parser) {
  StringRef first;
  if (parser.parseLess()) return {};
  if (succeeded(parser.parseOptionalKeyword(&first))) return ParseTileBody(parser, first);
  return NoType(parser, "a tile starts with `loc=` or a space, as in !pto.tile_buf<vec, 8x64xf32>");
}

void TileType::print(AsmPrinter& printer) const {
  const TileFormat f = getFormat();
  printer << '<' << Name(f.space) << ", " << f.rows << 'x' << f.cols << 'x' << getElementType();
  if (f.valid_rows != f.rows || f.valid_cols != f.cols) {
    printer << ", valid=" << ExtentText(f.valid_rows) << 'x' << ExtentText(f.valid_cols);
  }
  if (!f.IsRowMajor()) printer << ", blayout=col_major";
  if (f.IsBoxed()) printer << ", slayout=" << kOrders[static_cast<int>(f.inner)];
  if (f.fractal != 512) printer << ", fractal=" << f.fractal;
  if (f.pad != Pad::kNull) printer << ", pad=" << static_cast<int>(f.pad);
  if (f.compact != Compact::kNull) printer << ", compact=" << static_cast<int>(f.compact);
  printer << '>';
}

Type MultiTileType::parse(AsmParser& parser) {
  TileType slot;
  int64_t count = 0;
  StringRef first;
  if (parser.parseLess()) return {};
  if (succeeded(parser.parseOptionalKeyword(&first))) {
    slot = ParseTileBody(parser, first, &count);
  } else if (Type type; parser.parseType(type) || parser.parseComma() ||
                        parser.parseKeyword("count") || parser.parseEqual() ||
                        parser.parseInteger(count) || parser.parseGreater()) {
    return {};
  } else if (slot = llvm::dyn_cast<TileType>(type); !slot) {
    return NoType(parser, "the slots of a multi-tile are tiles, not {}", type);
  }
  if (!slot) return {};
  if (count >= 2 && count <= 16) return get(parser.getContext(), slot, count);
  return NoType(parser, "a multi-tile's count is {}, but must be 2 to 16", count);
}

void MultiTileType::print(AsmPrinter& printer) const {
  printer << '<' << Type(getSlot()) << ", count=" << getCount() << '>';
}

Type PointerType::parse(AsmParser& parser) {
  return parser.parseLess() ? Type() : ParsePointerBody(parser);
}

void PointerType::print(AsmPrinter& printer) const {
  printer << '<' << getElementType();
  if (getSpace() != Space::kGlobal)
    printer << ", " << (getSpace() == Space::kVec ? "ub" : Name(getSpace()));
  printer << '>';
}

Type TensorViewType::parse(AsmParser& parser) { return ParseView<TensorViewType>(parser); }
void TensorViewType::print(AsmPrinter& printer) const {
  PrintShaped(printer, getShape(), getElementType());
}
Type WindowType::parse(AsmParser& parser) { return ParseView<WindowType>(parser); }
void WindowType::print(AsmPrinter& printer) const {
  PrintShaped(printer, getShape(), getElementType());
}

Type LocalArrayType::parse(AsmParser& parser) {
  SmallVector<int64_t> shape;
  Type element;
  if (parser.parseLess() || parser.parseDimensionList(shape, false) ||
      ParseElement(parser, element))
    return {};
  int64_t count = shape.empty() ? 0 : 1;
  for (const int64_t extent : shape)
    count = std::min(count, kMaxStackElements + 1) * std::min(extent, kMaxStackElements + 1);
  if (count < 1 || count > kMaxStackElements) {
    return NoType(parser, "an array on the stack must have 1 to {} elements", kMaxStackElements);
  }
  return parser.parseGreater() ? Type() : get(parser.getContext(), shape, element);
}

void LocalArrayType::print(AsmPrinter& printer) const {
  PrintShaped(printer, getShape(), getElementType());
}

Type StructType::parse(AsmParser& parser) {
  SmallVector<Type> fields;
  if (parser.parseLess() || parser.parseTypeList(fields)) return {};
  for (const Type field : fields) {
    if (llvm::isa<StructType>(field) ||
        (IsScalar(field) && ElementIn(ElementOf(field), "i8 i16 i32 i64 f16 bf16 f32 f64")))
      continue;
    return NoType(
        parser,
        "a field is {}, but must be a struct, an integer of 8 to 64 bits, or a float of 16 to 64",
        field);
  }
  return parser.parseGreater() ? Type() : get(parser.getContext(), fields);
}

void StructType::print(AsmPrinter& printer) const { printer << '<' << getFields() << '>'; }

Type EventIdsType::parse(AsmParser& parser) {
  int64_t size = 0;
  if (parser.parseLess() || parser.parseInteger(size) || parser.parseGreater()) return {};
  if (size >= 1 && size <= kMaxStackElements) return get(parser.getContext(), size);
  return NoType(parser, "an array on the stack must have 1 to {} elements", kMaxStackElements);
}

void EventIdsType::print(AsmPrinter& printer) const { printer << '<' << getSize() << '>'; }

}  // namespace tileweave::pto
