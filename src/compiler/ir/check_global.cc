// Rules of the scalar unit's ops, and of those that communicate.
#include "compiler/ir/checks.h"
#include "compiler/ir/constants.h"
#include "compiler/ir/program.h"
#include "compiler/ir/rules.h"

namespace tileweave::pto {
namespace {

void ExpectStatic(const Instruction& op, std::string_view slot) {
  for (const Value view : op.Operands(slot)) {
    Expect(ElementCount(ViewShape(view.getType())) > 0, op.op(),
           "{} is {}, but must have constant, positive extents", slot, view.getType());
  }
}

void ExpectSameShape(const Instruction& op, std::string_view a, std::string_view b) {
  for (const Value view : op.Operands(a)) {
    Expect(ViewShape(view.getType()) == ViewShape(op[b].getType()), op.op(),
           "{} is {} and {} is {}, but they must have one shape", a, view.getType(), b,
           op[b].getType());
  }
}

}  // namespace

void CheckElement(const Instruction& op) {
  const Value holder = op.op()->getOperand(0);
  const Type type = op["value"] ? op["value"].getType() : op.op()->getResult(0).getType();
  const Type element = ElementType(holder.getType());
  // Arithmetic is on signless integers, whatever the memory holds.
  const bool same_integer = type.isInteger() && element.isInteger() &&
                            type.getIntOrFloatBitWidth() == element.getIntOrFloatBitWidth();
  Expect(type == element || same_integer, op.op(), "the value is {}, but the elements are {}", type,
         element);
  const auto tile = dyn_cast<TileType>(holder.getType());
  const auto offset = ConstantOf(op["offset"]);
  if (!tile || !offset) return;
  const TileFormat storage = StorageFormat(holder);
  Expect(*offset >= 0 && *offset < storage.rows * storage.cols, op.op(),
         "the offset is {}, but the tile has {} elements", *offset, storage.rows * storage.cols);
}

void CheckPrintTile(const Instruction& op) {
  Expect(!op["tmp"] || op.Tile("src"), op.op(), "a scratch view is only for printing a tile");
}

void CheckPrint(const Instruction& op) {
  const bool integer = op["value"].getType().isIntOrIndex();
  StringRef rest = op.Text("format");
  int conversions = 0;
  while (rest.contains('%')) {
    rest = rest.split('%').second;
    if (rest.consume_front("%")) continue;
    rest = rest.ltrim("+- #.0123456789").ltrim("hl");
    ++conversions;
    Expect(!rest.empty() && StringRef(integer ? "diuxX" : "feEgG").contains(rest[0]), op.op(),
           "the format has a conversion that does not print {}", op["value"].getType());
  }
  Expect(conversions == 1, op.op(), "the format has {} conversions, but must have one",
         conversions);
}

void CheckGlobal(const Instruction& op) {
  for (const Type type : op.op()->getOperandTypes()) {
    Expect(IsScalar(type) || SpaceOf(type) == Space::kGlobal, op.op(),
           "{} must be in global memory", type);
  }
}

void CheckSyncAll(const Instruction& op) {
  CheckGlobal(op);
  const Value workspace = op["gm_workspace"];
  Expect(!!workspace == (op.Text("mode") == "soft"), op.op(),
         "it takes a workspace if and only if its mode is soft");
  if (!workspace || !IsView(workspace.getType())) return;
  const int64_t count = ElementCount(ViewShape(workspace.getType()));
  Expect(count == kDynamic || count >= 16, op.op(),
         "the workspace has {} elements, but must have a cache line of 16", count);
}

void CheckRemote(const Instruction& op) {
  Expect(!op["pong"] || op.Tile("pong") == op.Tile("ping"), op.op(),
         "the two staging tiles must be of one type");
  ExpectApart(op, "ping", "pong");
  const char* local = op["src"] ? "src" : "dst";
  if (op.Is(Family::kCollective)) {
    ExpectStatic(op, local);
    ExpectStatic(op, "group");
    ExpectSameShape(op, "group", "group");
    ExpectRange(op, "root", 0, op.Operands("group").size() - 1);
    return;
  }
  ExpectSameShape(op, "src", "dst");
  const ArrayRef<int64_t> shape = ViewShape(op["src"].getType());
  for (const char* slot : {"dst", "src"}) {
    if (!isa<WindowType>(op[slot].getType()) || llvm::is_contained(shape, 0))
      ExpectStatic(op, slot);
  }
  const TileType stage = op.Tile("ping");
  for (const Axis axis : {Axis::kRows, Axis::kCols}) {
    const int64_t extent = axis == Axis::kCols ? shape.back()
                           : shape.size() > 1  ? shape.end()[-2]
                                               : 1;
    const int64_t chunk = Valid(stage, axis);
    Expect(chunk == kDynamic || (chunk > 0 && (extent <= chunk || extent % chunk == 0)), op.op(),
           "the staging tile has {} valid {}, which must divide the transfer's {}, or be `?`",
           chunk, Name(axis), extent);
  }
}

void CheckSignal(const Instruction& op) {
  ExpectStatic(op, "signal");
  Expect(op["value"].getType().isIntOrIndex(), op.op(), "the value is {}, but must be an integer",
         op["value"].getType());
}

void CheckFlat(const Instruction& op) {
  for (const char* slot : {"dst", "src"}) {
    if (!op[slot]) continue;
    ExpectStatic(op, slot);
    Expect(ElementCount(ViewShape(op[slot].getType()).drop_back()) == 1, op.op(),
           "{} is {}, but must be one row", slot, op[slot].getType());
  }
  ExpectSameShape(op, "dst", "src");
}

}  // namespace tileweave::pto
