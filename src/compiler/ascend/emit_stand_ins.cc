// Other C++ tiles at the addresses of an op's own, for facts of kind kPassedAs.
#include "compiler/ascend/emitter.h"

namespace tileweave::pto {

std::string FunctionEmitter::ExtentCpp(const Instruction& op, Value tile, StringRef rule,
                                       bool rows) {
  if (const auto [first, second] = rule.split('<'); !second.empty()) {
    const std::string a = ExtentCpp(op, tile, first, rows), b = ExtentCpp(op, tile, second, rows);
    return fmt::format("{0} < {1} ? {0} : {1}", fmt::format("static_cast<int64_t>({})", a), b);
  }
  const auto type = cast<TileType>(tile.getType());
  if (rule == "1") return "1";
  if (rule == "all") return std::to_string(rows ? type->rows : type->cols);
  const Value from = rule == "own" ? tile : op[rule];
  if (!IsView(from.getType())) return ValidOf(from, rows);
  const View view = views_.lookup(from);
  return !rows ? view.shape.back() : view.shape.size() > 1 ? view.shape.end()[-2] : "1";
}

void FunctionEmitter::PassAs(const Instruction& op, const Fact& fact,
                             llvm::StringMap<std::string>& stand_ins) {
  const auto [row_rule, col_rule] = StringRef(fact.detail).split(' ');
  for (const StringRef slot : Words(fact.slots)) {
    if (!op.Tile(slot) || stand_ins.contains(slot)) continue;
    const Value tile = op[slot];
    const Type own = ElementType(tile.getType()), element = ElementFor(op, fact, own);
    const int64_t from = Bytes(ElementOf(own)), to = Bytes(ElementOf(element));
    TileFormat format = StorageFormat(tile);
    std::string rows = "1", cols;
    if (row_rule == "flat") {
      const int64_t count =
          format.cols == op.Tile(slot)->cols ? format.rows * format.cols : op.Tile(slot)->cols;
      format = {.rows = 1, .cols = count * from / to};
      cols = std::to_string(format.cols);
    } else {
      rows = ExtentCpp(op, tile, row_rule, true);
      cols = ExtentCpp(op, tile, col_rule, false);
      if (from != to && (col_rule == "own" || col_rule == "all"))
        cols += fmt::format(" * {} / {}", from, to);
      if (format.IsRowMajor()) format.cols = format.cols * from / to;
      // Tiles that follow one slot get one type.
      if (const TileType like = op.Tile(row_rule))
        format.rows = format.IsRowMajor() || format.cols == 1 ? like->rows : format.rows;
      if (row_rule == "1") format.rows = 1;
    }
    format.valid_rows = format.valid_cols = kDynamic;
    format.pad = Pad::kNull;
    const std::string name = stand_ins[slot] = names_.Take(slot);
    const auto type = TileType::get(element.getContext(), format, element);
    Line("{} {}({}, {});", TileCpp(format, element, arch_), name, CountCpp(type, true, rows),
         CountCpp(type, false, cols));
    Line("TASSIGN({}, {});", name, AddressOf(tile));
  }
}

}  // namespace tileweave::pto
