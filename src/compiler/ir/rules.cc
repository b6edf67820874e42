#include "compiler/ir/rules.h"

#include "compiler/ir/footprint.h"
#include "compiler/ir/program.h"

namespace tileweave::pto {

int64_t ElementCount(ArrayRef<int64_t> shape) {
  uint64_t count = 1;
  for (const int64_t extent : shape) {
    if (extent == kDynamic) return kDynamic;
    count = llvm::SaturatingMultiply<uint64_t>(count, extent);
  }
  return std::min<uint64_t>(count, int64_t{1} << 56);
}

std::string ListTypes(StringRef set) { return fmt::format("{}", fmt::join(Words(set), ", ")); }

void ExpectTypes(const Instruction& op, std::string_view slot, StringRef set,
                 std::string_view when) {
  for (const Value value : op.Operands(slot)) {
    if (ElementIn(ElementOf(value.getType()), set)) continue;
    Refuse(op.op(), "{} has elements of {}, but{}{} they must be {}{}", slot,
           ElementType(value.getType()), when.empty() ? "" : " ", when,
           set.contains(' ') ? "one of " : "", ListTypes(set));
  }
}

void ExpectSameElement(const Instruction& op, std::string_view a, std::string_view b) {
  if (!op[b]) return;
  for (const Value value : op.Operands(a)) {
    Expect(ElementOf(value.getType()) == ElementOf(op[b].getType()), op.op(),
           "{} has elements of {} and {} of {}, but they must be the same", a,
           ElementType(value.getType()), b, ElementType(op[b].getType()));
  }
}

void ExpectSameWidth(const Instruction& op, std::string_view a, std::string_view b) {
  const Type first = ElementType(op[a].getType()), second = ElementType(op[b].getType());
  Expect(Bytes(ElementOf(first)) == Bytes(ElementOf(second)), op.op(),
         "{} has elements of {} and {} of {}, but they must be of one size", a, first, b, second);
}

void ExpectLayout(const Instruction& op, std::string_view slot, LayoutRule rule) {
  const TileType tile = op.Tile(slot);
  if (!tile || rule == LayoutRule::kAny) return;
  Expect(tile->IsRowMajor(), op.op(), "{} is {}, but must have blayout=row_major", slot, tile);
  Expect(rule != LayoutRule::kPlain || tile->IsPlain(), op.op(),
         "{} is {}, but must have slayout=none_box", slot, tile);
}

void ExpectValid(const Instruction& op, std::string_view slot, Axis axis, int64_t wanted,
                 std::string_view why) {
  const TileType tile = op.Tile(slot);
  if (!tile || Agree(Valid(tile, axis), wanted)) return;
  Refuse(op.op(), "{} has {} valid {}, but must have {}{}{}", slot, Valid(tile, axis), Name(axis),
         wanted, why.empty() ? "" : ", ", why);
}

void ExpectSameValid(const Instruction& op, std::string_view a, std::string_view b,
                     std::optional<Axis> axis) {
  const TileType other = op.Tile(b);
  for (const Axis each : {Axis::kRows, Axis::kCols}) {
    if (other && each == axis.value_or(each))
      ExpectValid(op, a, each, Valid(other, each), fmt::format("as {} has", b));
  }
}

void ExpectExtent(const Instruction& op, std::string_view slot, Axis axis, int64_t wanted,
                  std::string_view why) {
  const TileType tile = op.Tile(slot);
  if (!tile || Agree(Extent(tile, axis), wanted)) return;
  Refuse(op.op(), "{} has {} {}, but must have {}{}{}", slot, Extent(tile, axis), Name(axis),
         wanted, why.empty() ? "" : ", ", why);
}

void ExpectBytes(const Instruction& op, std::string_view slot, int64_t least) {
  const TileType tile = op.Tile(slot);
  if (!tile) return;
  const int64_t bytes = tile->rows * tile->cols * Bytes(ElementOf(tile));
  Expect(bytes >= least, op.op(), "{} holds {} bytes, but must hold at least {}", slot, bytes,
         least);
}

void ExpectRange(const Instruction& op, StringRef option, int64_t least, int64_t most) {
  const int64_t value = op.Integer(option);
  Expect(value >= least && value <= most, op.op(), "{} is {}, but must be {} to {}", option, value,
         least, most);
}

void ExpectApart(const Instruction& op, std::string_view a, std::string_view b) {
  if (!op.Tile(a) || !op.Tile(b) || op.Tile(a)->space != op.Tile(b)->space) return;
  Expect(!SurelyShare(op[a], op[b], TargetOf(op.op())), op.op(),
         "{} ({}) and {} ({}) share memory, but this op cannot work in place", a, Mention(op[a]), b,
         Mention(op[b]));
}

}  // namespace tileweave::pto
