// Rules of matrix products, conversions and quantization.
#include "compiler/ir/checks.h"
#include "compiler/ir/program.h"
#include "compiler/ir/rules.h"

namespace tileweave::pto {
namespace {

constexpr int64_t kMxGroup = 32;
constexpr int64_t kMaxMatrixExtent = 4095;

// The conversions that pto-isa has. For any other its call compiles, and does nothing.
constexpr struct {
  StringRef from, on_a3, on_a5;
} kTypePairs[] = {{"f32", "f32 f16 bf16 s16 s32 s64", "f32 f16 bf16 s16 s32 s64 e4m3 e5m2 hif8"},
                  {"f16", "f32 i8 s16 s32", "f32 i8 s16 s32 hif8"},
                  {"bf16", "f32 s32", "f32 f16 s32 e1m2x2 e2m1x2"},
                  {"s8", "f16", "f16 s16 s32"},
                  {"u8", "f16", "f16 u16"},
                  {"s16", "f16 f32", "f16 f32 u8 i32"},
                  {"s32", "f16 f32 s16 s64", "f32 u8 i16 s64"},
                  {"u32", "", "u8 i16"},
                  {"s64", "f32 s32", "f32 s32"},
                  {"e4m3 e5m2 hif8", "", "f32"},
                  {"e1m2x2 e2m1x2", "", "bf16"}};

// Values in an element.
int64_t Packing(Type type) { return ElementIn(ElementOf(type), "e1m2x2 e2m1x2") ? 2 : 1; }

void CheckScales(const Instruction& op) {
  const TileType lhs = op.Tile("lhs");
  const int64_t k = op.Tile("rhs")->rows;
  Expect(k % 64 == 0, op.op(), "K is {}, but with MX scales must be a multiple of 64", k);
  for (const auto& [slot, along, order] : {std::tuple("lhsScale", Axis::kCols, Order::kRowMajor),
                                           std::tuple("rhsScale", Axis::kRows, Order::kColMajor)}) {
    const TileType scales = op.Tile(slot);
    const TileType factor = along == Axis::kCols ? lhs : op.Tile("rhs");
    // Producers count FP4's K in pairs or in values.
    if (Extent(scales, along) != k * Packing(lhs) / kMxGroup)
      ExpectExtent(op, slot, along, k / kMxGroup, "one for each 32 of K");
    Expect(MostValid(scales, Other(along)) >= Valid(factor, Other(along)), op.op(),
           "{} has {} valid {}, but must have {}", slot, MostValid(scales, Other(along)),
           Name(Other(along)), Valid(factor, Other(along)));
    Expect(scales->outer == order && scales->inner == order && scales->fractal == 32, op.op(),
           "{} is {}, but must have blayout and slayout {}, and fractal=32", slot, scales,
           order == Order::kRowMajor ? "row_major" : "col_major");
  }
}

void CheckGroupShapes(const Instruction& op) {
  const TileType src = op.Tile("src");
  const int64_t m = src->valid_rows, n = src->valid_cols;
  const auto expect_valid = [&](const char* slot, int64_t rows, int64_t cols) {
    ExpectValid(op, slot, Axis::kRows, rows, "for its groups");
    ExpectValid(op, slot, Axis::kCols, cols, "for its groups");
  };
  if (op.Text("grpAxis") == "axis0") {
    const bool interleave = op.IsSet("interleave");
    const int64_t unit = interleave ? 2 * kMxGroup : kMxGroup;
    Expect(m % unit == 0 && (!interleave || src->rows % unit == 0), op.op(),
           "src has {} rows, {} of them valid, but they go in groups of {}", src->rows, m, unit);
    Expect(!op["exp_zz"], op.op(), "exp_zz is only for grpAxis = axis1");
    expect_valid("exp", m / unit, interleave ? 2 * n : n);
    ExpectExtent(op, "exp", Axis::kCols, interleave ? llvm::alignTo(2 * src->cols, 32) : src->cols,
                 "to follow the columns of src");
    if (interleave)
      ExpectExtent(op, "exp", Axis::kRows, src->rows / unit, "one for each 64 of src");
    for (const char* slot : {"max", "scaling"}) {
      expect_valid(slot, m / kMxGroup, n);
      ExpectExtent(op, slot, Axis::kCols, src->cols, "as src has");
    }
    return;
  }
  Expect(!op.IsSet("interleave"), op.op(), "interleave is only for grpAxis = axis0");
  Expect(n % kMxGroup == 0, op.op(), "src has {} valid columns, but they go in groups of 32", n);
  // With one row, the groups of all rows follow each other.
  const bool flat = op.Tile("exp")->rows == 1;
  const int64_t groups = m * n / kMxGroup;
  for (const char* slot : {"exp", "max", "scaling"}) {
    if (flat || (op.Tile(slot)->valid_rows == 1 && slot != StringRef("exp"))) {
      expect_valid(slot, 1, groups);
      continue;
    }
    expect_valid(slot, m, n / kMxGroup);
    if (m > 1 && slot != StringRef("exp"))
      ExpectExtent(op, slot, Axis::kCols, n / kMxGroup, "so that its rows have no gaps");
  }
  if (!flat) return;
  ExpectValid(op, "src", Axis::kCols, src->cols, "so that its rows have no gaps");
  // The scales are stored in whole vectors, and twice over where the library unrolls.
  const int64_t width = Bytes(ElementOf(src));
  const bool unrolled = width == 4 && src->rows * src->cols > 1024 &&
                        src->rows * src->cols % 256 == 0 && m * src->cols % 256 == 0;
  ExpectBytes(op, "scaling",
              unrolled ? std::max<int64_t>(llvm::alignTo(8 * groups, 256), 512)
                       : llvm::alignTo(groups * width, 256));
}

// Forms that pto-isa documents as wrong or missing on A5.
void CheckLibraryLimits(const Instruction& op) {
  const TileType src = op.Tile("src");
  const bool narrow = Bytes(ElementOf(src)) == 2;
  if (op.Text("grpAxis") == "axis0") {
    Expect(narrow || !op.IsSet("interleave"), op.op(),
           "pto-isa cannot interleave the exponents of f32");
    Expect(ElementOf(src) != Element::kF16 || Packing(op.Tile("dst")) == 1 || src->cols % 64 == 0,
           op.op(), "src has {} columns, but from f16 to MXFP4 pto-isa needs a multiple of 64",
           src->cols);
  } else if (narrow) {
    Expect(op.Tile("exp")->rows == 1 && !op.IsSet("quantScaleAlg"), op.op(),
           "along rows, pto-isa quantizes 16-bit floats only with one row of exponents and the ocp "
           "rule");
  }
}

}  // namespace

void CheckMatmul(const Instruction& op) {
  const TileType lhs = op.Tile("lhs"), rhs = op.Tile("rhs"), dst = op.Tile("dst");
  const Element a = ElementOf(lhs);
  if (ElementIn(a, "e4m3 e5m2")) {
    ExpectTypes(op, "rhs", "e4m3 e5m2", "beside FP8");
  } else if (Packing(lhs) == 2) {
    ExpectTypes(op, "rhs", "e1m2x2 e2m1x2", "beside FP4");
  } else {
    ExpectSameElement(op, "rhs", "lhs");
  }
  ExpectTypes(op, "dst", ElementIn(a, "i8") ? "i32" : "f32", "for these factors");
  ExpectSameElement(op, "acc", "dst");
  ExpectSameElement(op, "bias", "dst");
  ExpectExtent(op, "bias", Axis::kRows, 1);
  // A single row is padded to a whole box of 512 bytes.
  if (lhs->rows > 1 || MostValid(lhs, Axis::kCols) > rhs->rows)
    ExpectExtent(op, "rhs", Axis::kRows, lhs->cols, "as lhs has columns");
  ExpectExtent(op, "dst", Axis::kCols, rhs->cols, "as rhs has");
  ExpectExtent(op, "dst", Axis::kRows, lhs->rows, "as lhs has");
  for (const int64_t extent : {lhs->valid_rows, lhs->valid_cols, rhs->valid_cols}) {
    Expect(extent <= kMaxMatrixExtent, op.op(), "an extent is {}, but M, K and N are at most {}",
           extent, kMaxMatrixExtent);
  }
  if (TargetOf(op.op()) == Arch::kA5) {
    Expect(lhs->inner == Order::kRowMajor, op.op(), "lhs is {}, but must have row_major boxes",
           lhs);
    Expect(rhs->IsZn(), op.op(), "rhs is {}, but must be row_major with col_major boxes", rhs);
    Expect(dst->IsNz(), op.op(), "dst is {}, but must be col_major with row_major boxes", dst);
  }
  if (op["lhsScale"]) CheckScales(op);
}

void CheckGemv(const Instruction& op) {
  CheckMatmul(op);
  if (IsEmpty(op.Tile("dst"))) return;
  ExpectValid(op, "lhs", Axis::kRows, 1);
  ExpectValid(op, "dst", Axis::kRows, 1);
}

void CheckConvert(const Instruction& op) {
  const TileType src = op.Tile("src"), dst = op.Tile("dst");
  ExpectTypes(op, "src", TargetOf(op.op()) == Arch::kA5 ? op.spec().a5_types : op.spec().a3_types,
              "on this target");
  const Arch arch = TargetOf(op.op());
  StringRef targets;
  for (const auto& conversion : kTypePairs) {
    if (ElementIn(ElementOf(src), conversion.from))
      targets = arch == Arch::kA5 ? conversion.on_a5 : conversion.on_a3;
  }
  Expect(!targets.empty(), op.op(), "{} cannot convert from {}", Name(arch), src.getElementType());
  ExpectTypes(op, "dst", targets, fmt::format("from {} on {}", src.getElementType(), Name(arch)));
  ExpectSameValid(op, "dst", "src", Axis::kRows);
  ExpectExtent(op, "dst", Axis::kRows, src->rows, "as src has");
  const auto converted = [&](int64_t cols) {
    return cols == kDynamic ? cols : llvm::divideCeilSigned(cols * Packing(src), Packing(dst));
  };
  ExpectValid(op, "dst", Axis::kCols, converted(src->valid_cols), "to match src");
  ExpectExtent(op, "dst", Axis::kCols, converted(src->cols), "to match src");
}

void CheckQuantize(const Instruction& op) {
  const StringRef type = op.Text("quant_type");
  Expect(type.starts_with("INT8"), op.op(), "quant_type is {}, which is for pto.tquant.mx", type);
  Expect(!!op["offset"] == (type == "INT8_ASYM"), op.op(),
         "it takes an offset if and only if quant_type is INT8_ASYM");
  if (TargetOf(op.op()) == Arch::kA5) return;
  for (const char* slot : {"fp", "offset"}) {
    if (!op[slot]) continue;
    Expect(!op.Tile(slot)->IsRowMajor(), op.op(),
           "{} is {}, but on A2/A3 must be a column with blayout=col_major", slot, op.Tile(slot));
    ExpectSameValid(op, slot, "dst", Axis::kRows);
  }
}

void CheckQuantizeMx(const Instruction& op) {
  const StringRef type = op.Text("quant_type");
  Expect(type.starts_with("MX"), op.op(), "quant_type is {}, which is for pto.tquant", type);
  const TileType src = op.Tile("src");
  const int64_t packing = type == "MXFP8" ? 1 : 2;
  ExpectTypes(op, "dst", packing == 1 ? "i8 e4m3" : "e2m1x2", "for this quant_type");
  if (packing == 2) ExpectTypes(op, "src", "f16 bf16", "for MXFP4");
  for (const auto [i, slot] : llvm::enumerate(op.spec().slots)) {
    if (!op[slot.name]) continue;
    Expect(op.Tile(slot.name)->HasStaticValid(), op.op(),
           "{} is {}, but must have a constant valid shape", slot.name, op.Tile(slot.name));
    for (const SlotSpec& earlier : op.spec().slots.first(i))
      ExpectApart(op, earlier.name, slot.name);
  }
  CheckGroupShapes(op);
  ExpectSameValid(op, "dst", "src", Axis::kRows);
  ExpectValid(op, "dst", Axis::kCols, src->valid_cols / packing, "to match src");
  if (packing == 2 || op.Text("grpAxis") == "axis1")
    ExpectExtent(op, "dst", Axis::kCols, src->cols / packing, "to match src");
  CheckLibraryLimits(op);
}

}  // namespace tileweave::pto
