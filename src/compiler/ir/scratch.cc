#include "compiler/ir/scratch.h"

#include "compiler/ir/rules.h"

namespace tileweave::pto {
namespace {

// A vector instruction works on blocks of 32 bytes, 8 in each repeat.
constexpr int64_t kBlockBytes = 32, kRepeatBytes = 256;

TileType PlainTile(Type element, int64_t rows, int64_t cols) {
  const int64_t padded =
      llvm::alignTo(std::max<int64_t>(cols, 1), kBlockBytes / Bytes(ElementOf(element)));
  return TileType::get(element.getContext(), {.rows = std::max<int64_t>(rows, 1), .cols = padded},
                       element);
}

// Columns for the winners and their indices from each repeat of a row.
int64_t ArgColumns(TileType src) {
  const int64_t width = Bytes(ElementOf(src));
  const int64_t repeats = llvm::divideCeilSigned(MostValid(src, Axis::kCols) * width, kRepeatBytes);
  return llvm::alignTo(2 * repeats, kBlockBytes / width) +
         llvm::alignTo(repeats, kBlockBytes / width);
}

int64_t BroadcastBytes(TileType dst) {
  return std::min<int64_t>(llvm::alignTo(MostValid(dst, Axis::kRows), 8) * kBlockBytes, 8192);
}

int64_t SequenceBytes(TileType dst) { return Bytes(ElementOf(dst)) == 4 ? 768 : 1792; }

void ExpectAtLeast(const Instruction& op, Axis axis, int64_t least) {
  const int64_t has = MostValid(op.Tile("tmp"), axis);
  Expect(has >= least, op.op(), "tmp has {} valid {}, but must have at least {}", has, Name(axis),
         least);
}

}  // namespace

Scratch ScratchOf(const Instruction& op, Arch arch) {
  const bool a3 = arch == Arch::kA3;
  const TileType dst = op.Tile("dst");
  const TileType src = op.Tile("src") ? op.Tile("src") : op.Tile("src0") ? op.Tile("src0") : dst;
  const Type element = src.getElementType();
  mlir::Builder types(dst.getContext());
  const auto like = [](TileType tile) {
    TileFormat format = {.rows = tile->rows,
                         .cols = PlainTile(tile.getElementType(), 1, tile->cols)->cols};
    format.valid_rows = MostValid(tile, Axis::kRows);
    format.valid_cols = MostValid(tile, Axis::kCols);
    return TileType::get(tile.getContext(), format, tile.getElementType());
  };
  switch (op.spec().scratch) {
    case ScratchRule::kNone:
    case ScratchRule::kSource:
    case ScratchRule::kTwin:
      return {like(src), a3};
    case ScratchRule::kPower:
      return {like(src), a3 && !element.isInteger()};
    case ScratchRule::kPrecise:
      return {PlainTile(element, 1, 1), op.IsSet("precisionType")};
    case ScratchRule::kRemainder:
      return {PlainTile(element, 2, dst->cols), a3};
    case ScratchRule::kMask:
      return {PlainTile(types.getIntegerType(8, false), dst->rows + 1,
                        llvm::divideCeilSigned(dst->cols, 8)),
              a3};
    case ScratchRule::kSelect:
      return {
          op.Tile("src1") ? PlainTile(types.getI32Type(), 1, 16) : PlainTile(element, 1, src->cols),
          a3};
    case ScratchRule::kArgReduce:
      return {PlainTile(element, src->rows, std::max(src->cols, ArgColumns(src))), a3};
    case ScratchRule::kTree:
      return {like(src), op.IsSet("isBinary")};
    case ScratchRule::kBroadcast:
      return {PlainTile(element, 1, BroadcastBytes(dst) / Bytes(ElementOf(element))),
              op.IsSet("precisionType")};
    case ScratchRule::kNarrowing: {
      // Without saturation these pass through 32-bit integers.
      const bool wraps = ElementIn(ElementOf(src), "f16 f32") &&
                         ElementIn(ElementOf(dst), "s8 s16") && op.Text("satmode") == "OFF";
      return {PlainTile(types.getI32Type(), src->rows, src->cols),
              a3 && wraps && op.op()->hasAttr("satmode")};
    }
    case ScratchRule::kSequence:
      return {PlainTile(types.getF32Type(), 1, SequenceBytes(dst) / 4), false};
    case ScratchRule::kTranspose:
      return {PlainTile(element, src->cols, llvm::alignTo(src->rows, 32)), a3};
    case ScratchRule::kGather:
      if (op["kValue"])
        return {PlainTile(types.getIntegerType(8, false), src->rows + 1, 8 * src->cols), true};
      return {like(op["indices"] ? op.Tile("indices") : src), a3 && op["indices"]};
    case ScratchRule::kSort:
      return {PlainTile(element, 1, llvm::alignTo(src->cols, 32)),
              MostValid(src, Axis::kCols) % 32 != 0};
    case ScratchRule::kMerge: {
      int64_t cols = 0;
      for (const char* slot : {"src0", "src1", "src2", "src3"})
        cols += op[slot] ? op.Tile(slot)->cols : 0;
      return {PlainTile(element, 1, std::max(cols, dst->cols)), op["src1"] != nullptr};
    }
  }
  llvm_unreachable("every rule is handled");
}

bool TouchesScratch(const Instruction& op, Arch arch) {
  return arch == Arch::kA3 || (op.spec().scratch != ScratchRule::kNone ? ScratchOf(op, arch).needed
                                                                       : !op.Is(Family::kQuantize));
}

void CheckScratch(const Instruction& op, Arch arch) {
  const TileType tmp = op.Tile("tmp"), dst = op.Tile("dst"), src = op.Tile("src");
  const ScratchRule rule = op.spec().scratch;
  if (!tmp) {
    Expect(!op.IsSet("precisionType") ||
               (rule != ScratchRule::kPrecise && rule != ScratchRule::kBroadcast),
           op.op(), "high_precision needs a scratch tile as the last input");
    return;
  }
  if (rule == ScratchRule::kTree && op.IsSet("isBinary")) {
    Expect(tmp->cols >= src->valid_cols, op.op(), "tmp has {} columns, but src has {} valid ones",
           tmp->cols, src->valid_cols);
  }
  if (rule == ScratchRule::kMerge) ExpectBytes(op, "tmp", dst->cols * Bytes(ElementOf(dst)));
  if (arch == Arch::kA5) return;
  switch (rule) {
    case ScratchRule::kTwin:
      ExpectSameElement(op, "tmp", "dst");
      return ExpectLayout(op, "tmp", LayoutRule::kRowMajor);
    case ScratchRule::kPower:
      return ExpectSameValid(op, "tmp", "dst");
    case ScratchRule::kRemainder:
      ExpectSameElement(op, "tmp", "dst");
      ExpectAtLeast(op, Axis::kRows, op["src1"] ? 2 : 1);
      return ExpectAtLeast(op, Axis::kCols, dst->valid_cols);
    case ScratchRule::kMask:
      Expect(tmp->rows > dst->valid_rows, op.op(),
             "tmp has {} rows, but must have one more than the {} valid ones of dst", tmp->rows,
             dst->valid_rows);
      return ExpectAtLeast(op, Axis::kCols,
                           llvm::divideCeilSigned(std::max<int64_t>(dst->valid_cols, 0), 8));
    case ScratchRule::kSelect:
      return ExpectBytes(op, "tmp", 16);
    case ScratchRule::kArgReduce:
      if (src->valid_cols > kRepeatBytes / Bytes(ElementOf(src)))
        ExpectAtLeast(op, Axis::kCols, ArgColumns(src));
      return;
    case ScratchRule::kBroadcast:
      return ExpectBytes(op, "tmp", BroadcastBytes(dst));
    case ScratchRule::kSequence:
      return ExpectBytes(op, "tmp", SequenceBytes(dst));
    case ScratchRule::kGather:
      return ExpectSameValid(op, "tmp", "indices");
    default:
      return;
  }
}

}  // namespace tileweave::pto
