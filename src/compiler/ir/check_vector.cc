// Rules of the vector core's arithmetic and rearranging ops.
#include "compiler/ir/checks.h"
#include "compiler/ir/constants.h"
#include "compiler/ir/program.h"
#include "compiler/ir/rules.h"

namespace tileweave::pto {
namespace {

// How many elements a mask pattern picks one from.
int64_t PatternPeriod(StringRef pattern) { return 4 / pattern.count('1'); }

Axis PatternAxis(const Instruction& op) {
  const StringRef axis = op.Text("axis");
  Expect(axis == "row" || axis == "col", op.op(),
         "the axis is \"{}\", but must be \"row\" or \"col\"", axis);
  return axis == "row" ? Axis::kCols : Axis::kRows;
}

void ExpectSomeValid(const Instruction& op, std::string_view slot) {
  for (const Axis axis : {Axis::kRows, Axis::kCols}) {
    Expect(Valid(op.Tile(slot), axis) != 0, op.op(),
           "{} has no valid {}, which is allowed only if dst has neither rows nor columns", slot,
           Name(axis));
  }
}

}  // namespace

void CheckPower(const Instruction& op) {
  if (op.IsSet("precisionType")) {
    Expect(TargetOf(op.op()) == Arch::kA5, op.op(), "high_precision needs A5");
    ExpectTypes(op, "dst", "f16 bf16 f32", "with high_precision");
  }
  if (op["tmp"]) ExpectTypes(op, "dst", "f16 bf16 f32", "with a scratch tile");
}

void CheckOneScalar(const Instruction& op) {
  Expect(!op.Tile("src") != !op.Tile("scalar"), op.op(),
         "one input must be a tile, and the other a scalar");
}

void CheckLastIsApart(const Instruction& op) {
  if (op["src2"] != op["dst"]) ExpectApart(op, "src2", "dst");
}

void CheckAxpy(const Instruction& op) {
  const bool widens =
      ElementOf(op.Tile("src")) == Element::kF16 && ElementOf(op.Tile("dst")) == Element::kF32;
  if (!widens) ExpectSameElement(op, "src", "dst");
  ExpectSameElement(op, "scalar", "src");
}

void CheckPartial(const Instruction& op) {
  const TileType dst = op.Tile("dst");
  for (const char* slot : {"src0", "src1"}) {
    for (const Axis axis : {Axis::kRows, Axis::kCols}) {
      Expect(Valid(op.Tile(slot), axis) <= MostValid(dst, axis), op.op(),
             "{} has {} valid {}, but dst has only {}", slot, Valid(op.Tile(slot), axis),
             Name(axis), MostValid(dst, axis));
    }
    ExpectSameValid(op, std::string(slot) + "Idx", slot);
    ExpectSameElement(op, std::string(slot) + "Idx", "dstIdx");
  }
  ExpectSameValid(op, "dstIdx", "dst");
}

void CheckMask(const Instruction& op) {
  const bool compares = op.Is(Family::kCompare);
  const char* mask = compares ? "dst" : "mask";
  const TileType values = op.Tile("src0");
  if (compares) {
    ExpectSameValid(op, "src1", "src0");
    ExpectSameValid(op, "dst", "src0", Axis::kRows);
  }
  const int64_t bits = op.Tile(mask)->cols * Bytes(ElementOf(op.Tile(mask))) * 8;
  Expect(bits >= values->valid_cols, op.op(),
         "a row of {} holds {} bits, but src0 has {} valid columns", mask, bits,
         values->valid_cols);
}

void CheckReduce(const Instruction& op) {
  const bool by_row = op.Is(Family::kRowReduce) || op.Is(Family::kRowArgReduce);
  const Axis kept = by_row ? Axis::kRows : Axis::kCols;
  const TileType dst = op.Tile("dst");
  Expect(!dst->IsBoxed() && (dst->IsRowMajor() || (by_row && dst->cols == 1)), op.op(),
         "dst is {}, but must be row-major{}, without boxes", dst, by_row ? " or one column" : "");
  if (IsEmpty(dst)) return;
  ExpectSomeValid(op, "src");
  ExpectSameValid(op, "dst", "src", kept);
  // A column reduction may leave the other rows of a larger tile alone.
  if (!op.Is(Family::kColReduce)) ExpectValid(op, "dst", Other(kept), 1);
}

void CheckHistogram(const Instruction& op) {
  const bool wide = ElementOf(op.Tile("src")) == Element::kU32;
  ExpectRange(op, "byte", 0, wide ? 3 : 1);
  ExpectSameValid(op, "dst", "src", Axis::kRows);
  Expect(MostValid(op.Tile("dst"), Axis::kCols) >= 256, op.op(),
         "dst has {} valid columns, but there are 256 bins",
         MostValid(op.Tile("dst"), Axis::kCols));
  if (!wide) {
    ExpectExtent(op, "idx", Axis::kCols, 1);
    ExpectSameValid(op, "idx", "src", Axis::kRows);
  } else if (op.Integer("byte") < 3) {
    ExpectLayout(op, "idx", LayoutRule::kPlain);
    ExpectValid(op, "idx", Axis::kRows, 3 - op.Integer("byte"), "one for each higher byte");
  }
}

void CheckBroadcast(const Instruction& op) {
  const TileType dst = op.Tile("dst");
  const Axis kept = op.Is(Family::kRowBroadcast) ? Axis::kRows : Axis::kCols;
  if (IsEmpty(dst)) return;
  if (op["src"]) {
    ExpectSomeValid(op, "src");
    ExpectSomeValid(op, "dst");
    ExpectSameValid(op, "src", "dst", kept);
    return;
  }
  ExpectSameValid(op, "src1", "dst", kept);
  if (kept == Axis::kCols) return;
  // Either input may be the column.
  const bool swapped =
      !op.Tile("src0")->IsRowMajor() || !Agree(op.Tile("src0")->valid_cols, dst->valid_cols);
  const char* column = swapped ? "src0" : "src1";
  ExpectSameValid(op, swapped ? "src1" : "src0", "dst");
  ExpectLayout(op, swapped ? "src1" : "src0", LayoutRule::kRowMajor);
  ExpectSameValid(op, column, "dst", Axis::kRows);
  if (!op.Tile(column)->IsRowMajor()) {
    ExpectValid(op, column, Axis::kCols, 1);
  } else if (TargetOf(op.op()) == Arch::kA3) {
    Expect(!op["tmp"], op.op(),
           "with a scratch tile on A2/A3, {} must be a column with blayout=col_major", column);
  }
}

void CheckTriangle(const Instruction& op) {
  ExpectRange(op, "upperOrLower", 0, 1);
  Expect(op["diagonal"].getType().isIntOrIndex(), op.op(),
         "the diagonal is {}, but must be an integer", op["diagonal"].getType());
}

void CheckRandom(const Instruction& op) {
  const int64_t rounds = op.Integer("rounds");
  Expect(rounds == 7 || rounds == 10, op.op(), "rounds is {}, but must be 7 or 10", rounds);
  for (const SlotSpec& slot : op.spec().slots) ExpectTypes(op, slot.name, "i32");
}

void CheckTranspose(const Instruction& op) {
  for (const Axis axis : {Axis::kRows, Axis::kCols}) {
    Expect(Valid(op.Tile("src"), axis) <= Extent(op.Tile("dst"), Other(axis)), op.op(),
           "src has {} valid {}, but dst has only {} {}", Valid(op.Tile("src"), axis), Name(axis),
           Extent(op.Tile("dst"), Other(axis)), Name(Other(axis)));
  }
}

void CheckConcat(const Instruction& op) {
  ExpectSameValid(op, "src0", "dst", Axis::kRows);
  ExpectSameValid(op, "src1", "dst", Axis::kRows);
  const int64_t cols = std::max<int64_t>(op.Tile("src0")->valid_cols, 0) +
                       std::max<int64_t>(op.Tile("src1")->valid_cols, 0);
  Expect(cols <= op.Tile("dst")->cols, op.op(),
         "the inputs have {} valid columns together, but dst has only {}", cols,
         op.Tile("dst")->cols);
}

void CheckGather(const Instruction& op) {
  const bool a3 = TargetOf(op.op()) == Arch::kA3;
  Expect(op.IsSet("maskPattern") + !!op["indices"] + !!op["kValue"] == 1 &&
             !op["kValue"] == !op["cdst"],
         op.op(),
         "it takes exactly one of: indices; a maskPattern; a value to compare with, and a second "
         "output for the counts");
  if (op["indices"]) {
    ExpectSameElement(op, "dst", "src");
    ExpectTypes(op, "src", a3 ? "i16 i32 f16 f32" : "i8 i16 i32 f16 bf16 f32 e4m3 e5m2 hif8",
                "with indices");
    if (a3) ExpectTypes(op, "indices", "i32", "on A2/A3");
  } else if (!op["kValue"]) {
    PatternAxis(op);
    ExpectSameWidth(op, "src", "dst");
    if (a3) ExpectTypes(op, "src", "i16 i32 f16 bf16 f32", "with a pattern on A2/A3");
  }
}

void CheckScatter(const Instruction& op) {
  Expect(op.IsSet("maskPattern") != !!op["indexes"], op.op(),
         "it takes either indexes or a maskPattern");
  if (op["indexes"]) {
    ExpectTypes(op, "indexes", Bytes(ElementOf(op.Tile("src"))) == 4 ? "i32" : "i16",
                "for this size of element");
    return;
  }
  const Axis spread = PatternAxis(op);
  ExpectSameValid(op, "dst", "src", Other(spread));
  ExpectValid(op, "dst", spread,
              Times(Valid(op.Tile("src"), spread), PatternPeriod(op.Text("maskPattern"))),
              "to spread out src");
}

void CheckMerge(const Instruction& op) {
  Expect(
      !op["blockLen"] != !op["src1"] && !op["src1"] == !op["executed"], op.op(),
      "it takes one tile and a block length, or 2 to 4 tiles and a second output for the counts");
  for (const char* slot : {"src0", "src1", "src2", "src3", "dst"})
    ExpectExtent(op, slot, Axis::kRows, 1);
  if (const auto length = ConstantOf(op["blockLen"])) {
    Expect(*length > 0 && *length % 64 == 0, op.op(),
           "the block length is {}, but must be a positive multiple of 64", *length);
  }
}

}  // namespace tileweave::pto
