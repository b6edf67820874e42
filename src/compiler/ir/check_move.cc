// Rules of the ops that move tiles.
#include "compiler/ir/checks.h"
#include "compiler/ir/constants.h"
#include "compiler/ir/program.h"
#include "compiler/ir/rules.h"

namespace tileweave::pto {
namespace {

// Checks the operands that convert an accumulator as it leaves. True if there is a scale.
bool CheckConversion(const Instruction& op) {
  const bool scaled = op["fp"] || op["preQuantScalar"];
  Expect(!op["fp"] || !op["preQuantScalar"], op.op(),
         "it takes scales in a tile or in a scalar, not both");
  const Space from = op.Tile("src")->space;
  Expect(from == Space::kAcc || !(scaled || op.IsSet("reluPreMode")), op.op(),
         "src is in {}, but only an accumulator can be scaled or rectified on its way", Name(from));
  if (from != Space::kAcc) return false;
  ExpectTypes(op, "src", "i32 f32", "in acc");
  const bool a5 = TargetOf(op.op()) == Arch::kA5;
  const bool integer = ElementOf(op.Tile("src")) != Element::kF32;
  if (!scaled) {
    ExpectTypes(op, "dst",
                !integer ? (op.Is(Family::kInsert) && !a5 ? "f16 bf16" : "f16 bf16 f32")
                         : "i32 f16 bf16 f32",
                "from this accumulator without a scale");
  } else if (op["preQuantScalar"] || !op.Is(Family::kStore)) {
    ExpectTypes(op, "dst",
                integer ? "i8 i16 f16 bf16"
                : a5    ? "i8 f16 bf16 f32 hif8 e4m3 e5m2"
                        : "i8 f16 bf16",
                "from this accumulator with a scale");
  }
  return scaled;
}

void CheckWindow(const Instruction& op, std::string_view view, std::string_view tile) {
  for (const int64_t extent : ViewShape(op[view].getType())) {
    Expect(extent != 0, op.op(), "{} is {}, but its constant extents must be positive", view,
           op[view].getType());
  }
  const TileType type = op.Tile(tile);
  if (TargetOf(op.op()) == Arch::kA5 && type->space == Space::kVec) {
    // Packed MX scales are stored as they lie.
    const bool scales =
        op.Is(Family::kStore) && type->inner == Order::kRowMajor && Bytes(ElementOf(type)) == 1;
    Expect(!type->IsBoxed() || type->IsNz() || scales, op.op(),
           "{} is {}, but must have no boxes, or be col_major with row_major boxes", tile, type);
  }
}

// Vec to vec, into the boxes that the cube core reads its MX scales from.
void CheckPackScales(const Instruction& op) {
  Expect(TargetOf(op.op()) == Arch::kA5, op.op(), "packing MX scales needs A5");
  Expect(!op["preQuantScalar"] && !op.IsSet("accToVecMode") && !op.IsSet("reluPreMode"), op.op(),
         "MX scales are packed without conversion");
  const TileType src = op.Tile("src"), dst = op.Tile("dst");
  Expect(src->space == Space::kVec && dst->space == Space::kVec, op.op(),
         "MX scales are packed within vec");
  ExpectTypes(op, "src", "u8 hif8 e8m0", "as MX scales");
  ExpectSameElement(op, "dst", "src");
  ExpectSameElement(op, "fp", "src");
  ExpectLayout(op, "src", LayoutRule::kPlain);
  Expect(dst->IsRowMajor() && dst->inner == Order::kRowMajor, op.op(),
         "dst is {}, but must be row_major with row_major boxes", dst);
  Expect(src->HasStaticValid() && dst->HasStaticValid(), op.op(),
         "src and dst must have constant valid shapes");
  const int64_t count = src->valid_rows * src->valid_cols;
  Expect(count == dst->valid_rows * dst->valid_cols, op.op(),
         "src has {} valid elements and dst {}, but they must have as many", count,
         dst->valid_rows * dst->valid_cols);
  ExpectApart(op, "src", "dst");
  ExpectApart(op, "fp", "src");
  ExpectApart(op, "fp", "dst");
  if (op.Text("grpAxis") == "axis0" || src->valid_rows > 1)
    ExpectValid(op, "src", Axis::kCols, src->cols, "so that its rows have no gaps");
  if (op.Text("grpAxis") == "axis0") {
    Expect(src->valid_rows >= 2 && src->valid_rows % 2 == 0 && src->valid_cols % 16 == 0, op.op(),
           "src is valid for {}x{}, but must have pairs of rows and a multiple of 16 columns",
           src->valid_rows, src->valid_cols);
    return;
  }
  Expect(dst->valid_cols % 2 == 0, op.op(), "dst has {} valid columns, but scales go in pairs",
         dst->valid_cols);
  const int64_t boxes = llvm::divideCeilSigned(dst->valid_rows, 16) * dst->valid_cols;
  ExpectBytes(op, "src", 16 * boxes);
  ExpectBytes(op, "dst", 16 * boxes);
  ExpectBytes(op, "fp", 64 + boxes);
}

void CheckOffsets(const Instruction& op) {
  const bool extracts = op.Is(Family::kExtract);
  const TileType whole = op.Tile(extracts ? "src" : "dst"),
                 part = op.Tile(extracts ? "dst" : "src");
  for (const Axis axis : {Axis::kRows, Axis::kCols}) {
    const int64_t offset = ConstantOf(op[axis == Axis::kRows ? "row" : "col"]).value_or(0);
    const int64_t size = std::max<int64_t>(Valid(part, axis), 0);
    Expect(offset >= 0 && offset <= Extent(whole, axis) - size, op.op(),
           "{} {} from {} on are not within the {} of {}", size, Name(axis), offset,
           Extent(whole, axis), extracts ? "src" : "dst");
  }
}

}  // namespace

void CheckLoad(const Instruction& op) {
  ExpectSameWidth(op, "src", "dst");
  CheckWindow(op, "src", "dst");
  const TileType dst = op.Tile("dst");
  Expect(Bytes(ElementOf(dst)) < 8 || dst->pad <= Pad::kZero, op.op(),
         "a tile of 64-bit elements can be padded only with zero");
}

void CheckStore(const Instruction& op) {
  const TileType src = op.Tile("src");
  Expect(src->space != Space::kMat || TargetOf(op.op()) == Arch::kA3, op.op(),
         "src is in mat, but on A5 it must be in vec or acc");
  CheckConversion(op);
  CheckWindow(op, "dst", "src");
  if (src->space == Space::kAcc) {
    Expect(src->cols <= 4095, op.op(),
           "src has {} columns, but an accumulator is stored with at most 4095", src->cols);
  } else {
    ExpectSameWidth(op, "src", "dst");
  }
  const int64_t valid = ElementCount({src->valid_rows, src->valid_cols});
  const int64_t window = ElementCount(ViewShape(op["dst"].getType()));
  Expect(valid == 0 || op["fp"] || Agree(valid, window), op.op(),
         "src has {} valid elements and dst {}, but they must have as many", valid, window);
}

void CheckMove(const Instruction& op) {
  const TileType src = op.Tile("src"), dst = op.Tile("dst");
  if (op["fp"] && op.Tile("fp")->space == Space::kVec) return CheckPackScales(op);
  Expect(!op.op()->hasAttr("grpAxis"), op.op(),
         "grpAxis is only for packing MX scales, with a third tile in vec");
  const bool scaled = CheckConversion(op);
  if (op.IsSet("accToVecMode")) {
    Expect(src->space == Space::kAcc && dst->space == Space::kVec, op.op(),
           "accToVecMode is only for moves from acc to vec");
    Expect(!scaled || op.Text("accToVecMode").starts_with("single"), op.op(),
           "a scaled accumulator cannot be split between the vector cores");
  }
  if (src->space == Space::kAcc) {
    Expect(src->IsNz(), op.op(), "src is {}, but must be col_major with row_major boxes", src);
  } else if (dst->space != Space::kBias) {
    ExpectSameElement(op, "src", "dst");
  }
  if (dst->space == Space::kRight)
    Expect(dst->IsZn(), op.op(), "dst is {}, but must be row_major with col_major boxes", dst);
  if (!op.Is(Family::kMove)) {
    CheckOffsets(op);
    if (src->space == Space::kVec && dst->space == Space::kVec && TargetOf(op.op()) == Arch::kA5 &&
        op.Is(Family::kExtract)) {
      ExpectLayout(op, "src", LayoutRule::kPlain);
      ExpectLayout(op, "dst", LayoutRule::kPlain);
    }
  } else if (src->space == Space::kMat) {
    ExpectExtent(op, "dst", Axis::kRows, src->rows, "as src has");
    ExpectExtent(op, "dst", Axis::kCols, src->cols, "as src has");
  }
}

void CheckFillPad(const Instruction& op) {
  const TileType src = op.Tile("src"), dst = op.Tile("dst");
  ExpectSameWidth(op, "src", "dst");
  Expect(dst->pad != Pad::kNull, op.op(), "dst is {}, but must have a pad value", dst);
  Expect(!op.op()->hasAttr("mode"), op.op(),
         "it takes no mode: that follows from the shapes and addresses");
  Expect(dst->rows >= src->rows && dst->cols >= src->cols, op.op(),
         "dst is {}x{}, but must be no smaller than src, {}x{}", dst->rows, dst->cols, src->rows,
         src->cols);
  Expect(dst->space != Space::kMat || src == dst, op.op(),
         "src is {} and dst is {}, but in mat they must be of one type", src, dst);
  if (auto given = op.op()->getAttrOfType<ChoiceAttr>("padValue")) {
    Expect(dst->space == Space::kMat && static_cast<Pad>(given.getIndex()) == dst->pad, op.op(),
           "padValue is {}, but is only for a tile in mat that has that pad", given.text());
  }
}

void CheckIndexed(const Instruction& op) {
  const char* data = op.Is(Family::kGlobalGather) ? "dst" : "src";
  const TileType tile = op.Tile(data), idx = op.Tile("idx");
  const StringRef mode = op.Text("coalesce");
  if (tile->space == Space::kMat) {
    Expect(!idx, op.op(), "the cube core cannot read vec, so for a tile in mat idx must be a view");
    Expect(tile->IsNz(), op.op(), "dst is {}, but must be col_major with row_major boxes", tile);
    Expect(!!op["scratch"] == (mode == "elem"), op.op(),
           "a gather into mat takes a scratch view if and only if coalesce is elem");
    return;
  }
  Expect(idx && !op["scratch"], op.op(),
         "for a tile in vec, idx must be a tile, and there is no scratch view");
  ExpectLayout(op, data, LayoutRule::kPlain);
  const bool by_element =
      Agree(idx->valid_rows, tile->valid_rows) && Agree(idx->valid_cols, tile->valid_cols);
  const bool by_row = (idx->valid_rows <= 1 && Agree(idx->valid_cols, tile->valid_rows)) ||
                      (idx->valid_cols <= 1 && Agree(idx->valid_rows, tile->valid_rows));
  Expect(mode == "row" ? by_row : by_element || (mode.empty() && by_row), op.op(),
         "idx is {}, but must have an index for each valid {} of {}", idx,
         mode == "row" ? "row" : "element", tile);
  Expect(!mode.empty() || !(op.IsSet("scatterAtomicOp") || op.IsSet("scatterOob") ||
                            op.IsSet("scatterConflict")),
         op.op(), "coalesce must be given along with the other modes");
}

}  // namespace tileweave::pto
