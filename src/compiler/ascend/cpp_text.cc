#include "compiler/ascend/cpp_text.h"

#include <cmath>

namespace tileweave::pto {
namespace {

constexpr size_t kMaxNameLength = 200;

constexpr StringRef kReservedWords =
    "alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl "
    "concept "
    "const consteval constexpr constinit const_cast continue co_await co_return co_yield decltype "
    "default delete do double dynamic_cast else enum explicit export extern false final float for "
    "friend goto if import inline int long module mutable namespace new noexcept not not_eq "
    "nullptr "
    "operator or or_eq override private protected public register reinterpret_cast requires "
    "restrict "
    "return short signed sizeof static static_assert static_cast struct switch template this "
    "thread_local throw true try typedef typeid typename typeof union unsigned using virtual void "
    "volatile while xor xor_eq "
    "assert errno linux unix stdin stdout stderr offsetof std main "
    "pto comm cce half block_idx block_num set_flag wait_flag pipe_barrier dcci dsb trap get_buf "
    "rls_buf "
    "get_block_idx get_block_num get_subblockid get_subblockdim set_mask_norm set_vector_mask "
    "set_ffts_base_addr ffts_cross_core_sync wait_flag_dev set_intra_block wait_intra_block "
    "getFFTSMsg "
    "Tile TileType Shape Stride Layout GlobalTensor BLayout SLayout PadValue CompactMode TPipe "
    "Direction "
    "TileSplitAxis RoundMode SaturationMode CmpMode AtomicType ReluPreMode AccToVecMode AccPhase "
    "STPhase "
    "MaskPattern GatherAxis ScatterAxis Coalesce QuantType BitCast BoundedFifo Random";

bool IsLibraryType(StringRef name) {
  return name.ends_with("_t") &&
         llvm::any_of(Words("int uint float bfloat hifloat char wchar event pipe size mem_ cache_"),
                      [&](StringRef prefix) { return name.starts_with(prefix); });
}

}  // namespace

bool IsSafeName(StringRef name) {
  static const auto* const kReserved = new llvm::StringSet<>([] {
    llvm::StringSet<> words;
    for (const StringRef word : Words(kReservedWords)) words.insert(word);
    return words;
  }());
  if (name.empty() || !llvm::isAlpha(name[0]) ||
      !llvm::all_of(name, [](char c) { return llvm::isAlnum(c) || c == '_'; }))
    return false;
  // Macros are in capitals, though no header claims one letter and a number.
  const bool like_macro = name.upper() == name && !llvm::all_of(name.drop_front(), llvm::isDigit);
  return !like_macro && !kReserved->contains(name) && !IsLibraryType(name);
}

std::string NameTable::Take(StringRef wanted) {
  std::string base = wanted.take_front(kMaxNameLength).str();
  std::ranges::replace_if(base, [](char c) { return !llvm::isAlnum(c); }, '_');
  base.erase(0, base.find_first_not_of('_'));
  if (base.empty() || llvm::isDigit(base[0])) base.insert(0, "v");
  if (!IsSafeName(base)) base += "_v";
  std::string name = base;
  while ((outer_ != nullptr && outer_->taken_.contains(name)) || !taken_.insert(name).second) {
    name = fmt::format("{}_{}", base, ++suffixes_[base]);
  }
  return name;
}

std::string ScalarCpp(Type type) {
  if (type.isIndex()) return "int64_t";
  if (type.isInteger(1)) return "bool";
  constexpr std::array kNames = {"MrgSortExecutedNumList",
                                 "int8_t",
                                 "uint8_t",
                                 "int16_t",
                                 "uint16_t",
                                 "int32_t",
                                 "uint32_t",
                                 "int64_t",
                                 "uint64_t",
                                 "half",
                                 "bfloat16_t",
                                 "float",
                                 "double",
                                 "float8_e4m3_t",
                                 "float8_e5m2_t",
                                 "hifloat8_t",
                                 "float8_e8m0_t",
                                 "float4_e1m2x2_t",
                                 "float4_e2m1x2_t"};
  return kNames[static_cast<int>(ElementOf(type))];
}

std::string PointerCpp(Type element, Space space) {
  constexpr std::array kQualifiers = {"__gm__", "__gm__",   "__cbuf__",    "__ca__",  "__cb__",
                                      "__cc__", "__ubuf__", "__biasbuf__", "__fbuf__"};
  return fmt::format("{} {}*", kQualifiers[static_cast<int>(space)], ScalarCpp(element));
}

bool HasPairs(const TileFormat& format, Type element, bool rows) {
  return IsPair(ElementOf(element)) &&
         rows == ((format.IsBoxed() ? format.inner : format.outer) == Order::kColMajor);
}

std::string CountCpp(TileType tile, bool rows, const std::string& count) {
  return HasPairs(tile.getFormat(), tile.getElementType(), rows) ? fmt::format("2 * ({})", count)
                                                                 : count;
}

std::string TileCpp(const TileFormat& format, Type element, Arch arch) {
  constexpr std::array kSpaces = {"", "", "Mat", "Left", "Right", "Acc", "Vec", "Bias", "Scaling"};
  constexpr std::array kBoxNames = {"NoneBox", "RowMajor", "ColMajor"};
  const char* space = !format.HoldsMxScales() || !format.IsBoxed()
                          ? kSpaces[static_cast<int>(format.space)]
                      : format.IsRowMajor() ? "ScaleLeft"
                                            : "ScaleRight";
  const auto count = [&](int64_t extent, bool rows) {
    return IsPassedAtRunTime(extent) ? -1 : HasPairs(format, element, rows) ? 2 * extent : extent;
  };
  return fmt::format(
      "Tile<TileType::{}, {}, {}, {}, BLayout::{}, {}, {}, SLayout::{}, {}, PadValue::{}, "
      "CompactMode::{}>",
      space, ScalarCpp(element), count(format.rows, true), count(format.cols, false),
      TileLayout(format, 1, arch).row_major ? "RowMajor" : "ColMajor",
      count(format.valid_rows, true), count(format.valid_cols, false),
      kBoxNames[static_cast<int>(format.inner)], format.fractal,
      std::array{"Null", "Zero", "Max", "Min"}[static_cast<int>(format.pad)],
      std::array{"Null", "Normal", "RowPlusOne"}[static_cast<int>(format.compact)]);
}

std::string IntegerLiteral(int64_t value, Type type) {
  if (type.isInteger(1)) return value != 0 ? "true" : "false";
  if (value == INT64_MIN) return "INT64_MIN";
  return value < 0 ? fmt::format("({})", value) : std::to_string(value);
}

std::string FloatLiteral(mlir::FloatAttr attr) {
  const double value = attr.getValueAsDouble();
  const bool wide = attr.getType().isF64();
  std::string text;
  if (std::isfinite(value)) {
    text = wide ? fmt::format("{}", std::abs(value))
                : fmt::format("{}", static_cast<float>(std::abs(value)));
    if (text.find_first_of(".e") == std::string::npos) text += ".0";
    if (!wide) text += 'f';
  } else {
    text = std::isnan(value) ? "__builtin_nanf(\"\")" : "__builtin_inff()";
  }
  if (std::signbit(value)) text = "(-" + text + ")";
  return wide || attr.getType().isF32()
             ? text
             : fmt::format("static_cast<{}>({})", ScalarCpp(attr.getType()), text);
}

std::string StringLiteral(StringRef text) {
  std::string literal = "\"";
  for (const unsigned char c : text) {
    const bool plain = llvm::isPrint(c) && c != '"' && c != '\\' && c != '?';
    literal += plain ? std::string(1, c) : c == '\n' ? "\\n" : fmt::format("\\{:03o}", c);
  }
  return literal + '"';
}

std::string CommentText(StringRef text) {
  std::string comment = text.str();
  std::ranges::replace_if(
      comment, [](char c) { return !llvm::isPrint(c) || c == '\\' || c == '?'; }, '_');
  return comment;
}

}  // namespace tileweave::pto
