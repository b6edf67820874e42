#include "compiler/ir/constants.h"
#include "compiler/vpto/verify.h"

namespace tileweave::pto {
namespace {

RegisterType RegisterOf(Value value) { return cast<RegisterType>(value.getType()); }
RegisterType ResultOf(const RegisterOp& op) { return RegisterOf(op.op()->getResult(0)); }

void CheckLogicalConversion(const RegisterOp& op, RegisterType from, RegisterType to) {
  Expect(from.getLanes() == to.getLanes(), op.op(), "{} and {} differ in their lanes", from, to);
  const auto is_pair = [](RegisterType x) { return IsPair(ElementOf(x)); };
  const auto is_carrier = [](RegisterType x) { return isa<Bf16PairType>(x.getElementType()); };
  Expect(is_pair(from) == is_carrier(to) && is_pair(to) == is_carrier(from), op.op(),
         "pairs of FP4 convert only to and from !pto.bf16x2");
  Expect(!is_pair(to) || (op.Text("saturate").empty() && op.Text("rounding") != "H"), op.op(),
         "a conversion to FP4 has no saturate, nor the rounding H");
  const bool are_integers = IsInteger(from.LaneElement()) && IsInteger(to.LaneElement());
  const bool narrows = to.getWidth() < from.getWidth() && !is_pair(to) &&
                       (are_integers || !IsInteger(from.LaneElement()));
  const bool only_widens = to.getWidth() > from.getWidth() &&
                           IsInteger(from.LaneElement()) == IsInteger(to.LaneElement());
  Expect(!only_widens || (op.Text("rounding").empty() && op.Text("saturate").empty()), op.op(),
         "it is exact, so it has no rounding and no saturate");
  Expect(op.record().name != "vmi.fptoui" || IsUnsigned(to.LaneElement()), op.op(),
         "it cannot give {}, which is signed", to);
  Expect(!narrows || op.op()->hasAttr("saturate"), op.op(), "it narrows, so it needs saturate");
  Expect(is_pair(from) || is_pair(to) || are_integers || op.function() != "copy" ||
             ConversionOf(from.LaneElement(), to.LaneElement()) ||
             ConversionOf(ElementOf(from), ElementOf(to)),
         op.op(), "A5 does not convert {} to {}", from.getElementType(), to.getElementType());
}

void CheckConversion(const RegisterOp& op) {
  const RegisterType from = op.Vector(), to = ResultOf(op);
  if (op.function() != "copy") {
    const Element wanted = op.function() == "mul" ? Element::kF16 : Element::kF32;
    Expect(ElementOf(to) == wanted, op.op(), "it cannot give {}", to);
  }
  if (op.is_logical()) return CheckLogicalConversion(op, from, to);
  if (op.function() != "copy") return;
  const std::optional<StringRef> needed = ConversionOf(ElementOf(from), ElementOf(to));
  Expect(needed.has_value(), op.op(), "A5 does not convert {} to {}", from.getElementType(),
         to.getElementType());
  const bool has_quarters = IsPair(ElementOf(from)) || IsPair(ElementOf(to)) ||
                            std::abs(from.getWidth() - to.getWidth()) == 3;
  const bool has_parts = from.getWidth() != to.getWidth();
  const StringRef part = op.Text("part");
  Expect(has_parts ? !part.empty() && part.starts_with("P") == has_quarters : part.empty(), op.op(),
         "for these types, part must be {}",
         !has_parts     ? "left out"
         : has_quarters ? "P0 to P3"
                        : "EVEN or ODD");
}

void CheckGroups(const RegisterOp& op, RegisterType whole) {
  Expect(op.Groups() == 0 || whole.getLanes() % op.Groups() == 0, op.op(),
         "{} groups do not divide {} lanes", op.Groups(), whole.getLanes());
}

void CheckReduction(const RegisterOp& op) {
  const RegisterType from = op.Vector(), to = ResultOf(op);
  const bool is_integer = IsInteger(ElementOf(from));
  const bool widens = is_integer && op.function() == "add" && IsInteger(ElementOf(to)) &&
                      to.getWidth() > from.getWidth();
  Expect(to.getElementType() == from.getElementType() || widens, op.op(), "{} cannot give {}", from,
         to);
  if (!op.is_logical()) return;
  CheckGroups(op, from);
  Expect(to.getLanes() == std::max<int64_t>(op.Groups(), 1), op.op(),
         "the result is {}, but must have a lane for each group", to);
  Expect(is_integer || op.function() != "add" || op.op()->hasAttr("reassoc"), op.op(),
         "the order of a sum of floats is open, so it needs reassoc");
}

void CheckAccess(const RegisterOp& op) {
  if (!op.is_logical()) return;
  const RegisterType vector = op.Vector();
  const StringRef mode = op.Text("dist_mode");
  const Type held = ElementType(op["base"].getType());
  // A store of one integer for each group keeps their low bits.
  const bool narrows = op["x"] && op.Groups() == vector.getLanes() && held.isInteger() &&
                       IsInteger(ElementOf(vector)) && Bytes(ElementOf(held)) < vector.getWidth();
  Expect(held == vector.getElementType() || mode == "unpack" || narrows, op.op(),
         "base holds {}, but the vector {}", held, vector.getElementType());
  CheckGroups(op, vector);
  Expect(!op["stride"] == (op.Groups() == 0), op.op(), "a group and a stride go together");
  Expect((op["y"] || op.op()->getNumResults() == 2) == (mode == "dintlv"), op.op(),
         "two vectors and dist_mode = \"dintlv\" go together");
}

void CheckIndexed(const RegisterOp& op) {
  const RegisterType vector = op.Vector(), index = RegisterOf(op["index"]);
  const bool is_unsigned = IsInteger(ElementOf(index)) && !index.getElementType().isSignedInteger();
  if (op.is_logical()) {
    return Expect(is_unsigned && index.getWidth() > 1 && index.getLanes() == vector.getLanes(),
                  op.op(), "index is {}, but must have {} unsigned integers of 16 or 32 bits",
                  index, vector.getLanes());
  }
  const int64_t width = op.function() == "elements" ? std::max<int64_t>(vector.getWidth(), 2) : 4;
  Expect(IsInteger(ElementOf(index)) && index.getWidth() == width, op.op(),
         "index is {}, but must have integers of {} bits", index, 8 * width);
  if (op.function() != "elements") return;
  Expect(RegisterOf(op["mask"]).getWidth() == width, op.op(), "its mask must be b{}", 8 * width);
  const Element held = ElementOf(op["base"].getType());
  const bool widens = !op["x"] && Bytes(held) == 1;
  Expect(widens ? IsInteger(held) && IsInteger(ElementOf(vector)) && vector.getWidth() == 2 &&
                      IsUnsigned(held) == IsUnsigned(ElementOf(vector))
                : Bytes(held) == vector.getWidth(),
         op.op(), "{} does not go with {}; bytes are gathered as integers of 16 bits",
         op["base"].getType(), vector);
}

void CheckChannels(const RegisterOp& op) {
  const RegisterType whole = op.Vector();
  const mlir::TypeRange parts = op.function() == "zip" ? mlir::TypeRange(op.op()->getOperands())
                                                       : mlir::TypeRange(op.op()->getResults());
  Expect(parts.size() > 1 &&
             llvm::all_of(parts,
                          [&](Type type) {
                            const auto part = cast<RegisterType>(type);
                            return part.getElementType() == whole.getElementType() &&
                                   part.getLanes() * std::ssize(parts) == whole.getLanes();
                          }),
         op.op(), "{} must be two or more channels of one type", whole);
}

void CheckConstant(const RegisterOp& op) {
  const RegisterType type = ResultOf(op);
  const auto dense = op.op()->getAttrOfType<mlir::DenseElementsAttr>("value");
  Expect(dense && dense.getNumElements() == type.getLanes() &&
             (type.IsMask() ? dense.getElementType().isInteger(1)
                            : dense.getElementType() == type.getElementType()),
         op.op(), "value must be dense, with the lanes and elements of {}", type);
}

void CheckShuffle(const RegisterOp& op) {
  const RegisterType from = RegisterOf(op["x"]);
  const auto indices = op.op()->getAttrOfType<mlir::DenseI64ArrayAttr>("indices");
  Expect(indices && indices.size() == op.Vector().getLanes() &&
             from.getElementType() == op.Vector().getElementType() &&
             llvm::all_of(indices.asArrayRef(),
                          [&](int64_t i) { return i >= 0 && i < from.getLanes(); }),
         op.op(), "indices must name one of {} for each lane of the result", from);
}

void CheckBroadcast(const RegisterOp& op) {
  const auto from = dyn_cast<RegisterType>(op["x"].getType());
  CheckGroups(op, op.Vector());
  if (!from) return Expect(op.Groups() == 0, op.op(), "a scalar has no groups");
  Expect(from.getElementType() == op.Vector().getElementType() &&
             (!op.is_logical() || from.getLanes() == std::max<int64_t>(op.Groups(), 1)),
         op.op(), "x is {}, but must have the result's element, and in VMI a lane for each group",
         from);
}

}  // namespace

std::optional<Pattern> PatternNamed(StringRef name, int64_t lanes) {
  if (!name.consume_front("PAT_")) return std::nullopt;
  if (int64_t count = 0; name.consume_front("VL")) {
    if (name.getAsInteger(10, count) || count < 1 || count > 256) return std::nullopt;
    return Pattern{count, 1};
  }
  return llvm::StringSwitch<std::optional<Pattern>>(name)
      .Case("ALL", Pattern{lanes, 1})
      .Case("ALLF", Pattern{0, 1})
      .Case("H", Pattern{lanes / 2, 1})
      .Case("Q", Pattern{lanes / 4, 1})
      .Case("M3", Pattern{lanes, 3})
      .Case("M4", Pattern{lanes, 4})
      .Default(std::nullopt);
}

std::optional<StringRef> ConversionOf(Element from, Element to) {
  static constexpr std::array<StringRef, 3> kConversions[] = {
      {"f32", "s64 s16 f16 bf16 e4m3 e5m2 hif8", "rnd sat part"},
      {"f32", "s32", "rnd sat"},
      {"f16", "s32", "rnd part"},
      {"f16", "s16", "rnd sat"},
      {"f16", "i8 hif8", "rnd sat part"},
      {"f16", "bf16", "rnd"},
      {"bf16", "s32", "rnd sat part"},
      {"bf16", "f16", "rnd sat"},
      {"bf16", "e1m2x2 e2m1x2", "rnd part"},
      {"f16 bf16 e4m3 e5m2 hif8 s16", "f32", "part"},
      {"i8 hif8", "f16", "part"},
      {"e1m2x2 e2m1x2", "bf16", "part"},
      {"s16", "f16", "rnd"},
      {"s32", "f32", "rnd"},
      {"s64", "f32", "rnd part"},
      {"u8", "u16 u32", "part"},
      {"s8", "s16 s32", "part"},
      {"i16", "u32", "part"},
      {"s16", "s32", "part"},
      {"s32", "s64", "part"},
      {"i16 i32", "u8", "sat part"},
      {"i32", "i16", "sat part"},
      {"s64", "s32", "sat part"}};
  for (const auto& [sources, targets, needed] : kConversions) {
    if (ElementIn(from, sources) && ElementIn(to, targets)) return needed;
  }
  return std::nullopt;
}

void CheckVectorRules(const RegisterOp& op) {
  const StringRef name = op.record().name;
  const RegisterType vector = op.Vector();
  if (const StringRef bits = name.rsplit("_b").second; vector && vector.IsMask() && !bits.empty())
    Expect(bits == std::to_string(8 * vector.getWidth()), op.op(), "its masks must be b{}", bits);
  switch (op.work()) {
    case Work::kMap:
      Expect(!vector.IsMask() || (!op["mask"] && !op.op()->hasAttr("pmode")), op.op(),
             "logic on masks has neither a mask nor a pmode");
      Expect(vector.IsMask() || !isa<Bf16PairType>(vector.getElementType()), op.op(),
             "!pto.bf16x2 is only for conversions");
      return Expect(
          (name != "vshl" && name != "vshr") || ElementType(op["y"].getType()).isSignedInteger(),
          op.op(), "the counts of a shift must be signed, as si32 is");
    case Work::kWideProduct:
      return Expect(llvm::is_contained({64, 128, 256}, vector.getLanes()), op.op(),
                    "{} must have 64, 128 or 256 lanes", vector);
    case Work::kConvert:
      return CheckConversion(op);
    case Work::kReduce:
      return CheckReduction(op);
    case Work::kBroadcast:
      return CheckBroadcast(op);
    case Work::kIota:
      return CheckGroups(op, vector);
    case Work::kConstant:
      return CheckConstant(op);
    case Work::kPermute:
      return op["index"] ? void() : CheckShuffle(op);
    case Work::kInterleave:
      if (!op["y"]) return CheckChannels(op);
      return Expect(vector.getLanes() % 2 == 0, op.op(), "its lanes must be even");
    case Work::kBitcast:
      return Expect(vector.getBytes() == ResultOf(op).getBytes(), op.op(),
                    "{} and {} differ in size", vector, ResultOf(op));
    case Work::kPack:
    case Work::kUnpack:
      return Expect(
          vector.IsMask() ||
              ResultOf(op).getWidth() * (op.work() == Work::kPack ? 4 : 1) == 2 * vector.getWidth(),
          op.op(), "{} cannot give {}", vector, ResultOf(op));
    case Work::kHistogram:
      return Expect(
          RegisterOf(op["x"]).LaneElement() == Element::kU8 &&
              vector.LaneElement() == Element::kU16 &&
              RegisterOf(op["x"]).getLanes() == RegisterOf(op["mask"]).getLanes() &&
              (vector.getLanes() == 128 || vector.getLanes() == 256),
          op.op(), "it counts unsigned bytes, with a mask for each, into 128 or 256 unsigned bins");
    case Work::kPattern:
      return Expect(PatternNamed(op.Text("pattern"), 0).has_value(), op.op(),
                    "the pattern is \"{}\", but must be PAT_ and then ALL, ALLF, H, Q, M3, M4, or "
                    "VL and a count",
                    op.Text("pattern"));
    case Work::kLeadingLanes:
      return Expect(op.Groups() == 0 ||
                        (vector.getLanes() % op.Groups() == 0 &&
                         vector.getLanes() / op.Groups() ==
                             IntegerOf(op.op()->getAttrOfType<mlir::IntegerAttr>("group_size"))),
                    op.op(), "the result must have num_groups times group_size lanes");
    case Work::kLoad:
    case Work::kStore:
      return CheckAccess(op);
    case Work::kIndexed:
      return CheckIndexed(op);
    case Work::kMaskTransfer:
      return Expect(op.function() == "bytes" || ConstantOf(op["offset"]), op.op(),
                    "its offset must be a constant");
    default:
      return;
  }
}

}  // namespace tileweave::pto
