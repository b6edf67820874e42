// Runs an instruction by its family.
#include <cstring>

#include <fmt/printf.h>

#include "compiler/ir/constants.h"
#include "compiler/sim/core.h"
#include "compiler/sim/variation.h"

namespace tileweave::pto {

// An op goes through its tiles from the front, so it must not write what it has yet to read.
void SimCore::CheckPlacement(const Instruction& op) {
  if (route_.first != Pipe::kV || !op.Tile("dst")) return;
  for (const Value operand : op_->getOperands()) {
    if (isa<TileType>(operand.getType())) ExpectAligned(operand);
  }
  if (!op.Is(Family::kElementwise) && !op.Is(Family::kConvert)) return;
  for (const SlotSpec& slot : op.spec().slots) {
    if (slot.role == Role::kRead && op.Tile(slot.name) &&
        TileOf(op["dst"]).address > TileOf(op[slot.name]).address)
      CheckOverwriting(op[slot.name], op["dst"]);
  }
}

void SimCore::TouchOperands(const Instruction& op) {
  for (const bool outputs : {false, true}) {
    for (const SlotSpec& slot : op.spec().slots) {
      const Value value = op[slot.name];
      if (!value || slot.name == "tmp" || slot.IsOutput() != outputs ||
          SpaceOf(value.getType()) == Space::kUnspecified)
        continue;
      // Which elements of a table are meant depends on the data, so another core's may be different
      // ones.
      if (IsView(value.getType())) continue;
      // An input that matches the destination is read as far as that is valid.
      const TileHandle& extent = TileOf(slot.same_valid ? op["dst"] : value);
      Mark(TileGrid(value, extent.valid_rows, extent.valid_cols),
           slot.role == Role::kRead ? Touching::kRead : Touching::kWrite);
    }
  }
  if (op.Is(Family::kMatrix))
    products_ =
        TileOf(op["lhs"]).valid_rows * TileOf(op["lhs"]).valid_cols * TileOf(op["rhs"]).valid_cols;
}

void SimCore::Compute(const Instruction& op) {
  CheckPlacement(op);
  const bool scribbles = uses_scratch_ && op["tmp"];
  if (scribbles)
    Mark(TileGrid(op["tmp"], TileOf(op["tmp"]).type->rows, TileOf(op["tmp"]).type->cols),
         Touching::kWrite);
  if (!machine_.has_data) return TouchOperands(op);
  switch (op.family()) {
    case Family::kElementwise:
      Map(op);
      break;
    case Family::kPartial:
      Partial(op);
      break;
    case Family::kCompare:
    case Family::kSelect:
      CompareOrSelect(op);
      break;
    case Family::kRowReduce:
    case Family::kColReduce:
    case Family::kRowArgReduce:
    case Family::kColArgReduce:
      Reduce(op);
      break;
    case Family::kRowBroadcast:
    case Family::kColBroadcast:
      Broadcast(op);
      break;
    case Family::kHistogram:
      Histogram(op);
      break;
    case Family::kMatrix:
      Multiply(op);
      break;
    case Family::kConvert:
      Convert(op);
      break;
    case Family::kQuantize:
    case Family::kDequantize:
      Quantize(op);
      break;
    case Family::kQuantizeMx:
      QuantizeMx(op);
      break;
    case Family::kTranspose:
      Copy(TileGrid(op["src"]).Transposed(),
           TileGrid(op["dst"], TileOf(op["src"]).valid_cols, TileOf(op["src"]).valid_rows));
      break;
    case Family::kConcat:
      Concatenate(op);
      break;
    case Family::kGather:
      Gather(op);
      break;
    case Family::kGatherBytes:
      GatherBytes(op);
      break;
    case Family::kScatter:
      Scatter(op);
      break;
    case Family::kSort:
      Sort(op);
      break;
    case Family::kMerge:
      Merge(op);
      break;
    case Family::kGlobalGather:
    case Family::kGlobalScatter:
      TransferIndexed(op);
      break;
    default:
      Generate(op);
  }
  if (!scribbles) return;
  // The scratch is left undefined, except where the result lies in it.
  const Grid result = TileGrid(op["dst"]);
  Memory kept;
  kept.Grow(result.NumRows() * result.NumCols() * Bytes(result.element));
  const Grid copy = Grid::Dense(&kept, 0, result.element, result.NumRows(), result.NumCols());
  Mark(result, Touching::kWrite);
  CopyElements(result, copy, kNeverWritten);
  Scribble(op["tmp"]);
  CopyElements(copy, result, kNeverWritten);
}

void SimCore::AccessScalar(const Instruction& op) {
  const Value holder = op_->getOperand(0);
  const Element element = ElementOf(holder.getType());
  const int64_t offset = Integer(op["offset"]);
  const uint64_t bytes = static_cast<uint64_t>(offset) * Bytes(element);
  Grid grid;
  if (isa<TileType>(holder.getType())) {
    const TileHandle& tile = TileOf(holder);
    const int64_t count =
        tile.layout.Offset(tile.type->rows - 1, tile.type->cols - 1) / Bytes(element) + 1;
    if (offset < 0 || offset >= count)
      OutOfRange("out-of-bounds", fmt::format("the offset is {}, but {} has {} elements", offset,
                                              Mention(holder), count));
    grid = Grid::Dense(TileGrid(holder, 0, 0).memory,
                       tile.address + llvm::mod(offset, count) * Bytes(element), element, 1, 1);
  } else if (SpaceOf(holder.getType()) == Space::kGlobal) {
    grid = GlobalGrid(Integer(holder) + bytes, element);
  } else {
    grid = Grid::Dense(LocalMemory(SpaceOf(holder.getType())),
                       static_cast<int32_t>(Integer(holder) + bytes), element, 1, 1);
  }
  grid.handle = holder;
  // Integers of 64 bits are addresses, and do not fit a double.
  const bool exact = IsInteger(element) && Bytes(element) == 8;
  if (op.Is(Family::kScalarStore)) {
    Write(grid, Plane(1, 1, Number(op["value"])));
    if (grid.memory->global) FillCacheLine(grid.memory, grid.rows[0]);
    if (!machine_.has_data && machine_.has_signals && grid.memory->global && IsInteger(element) &&
        Bytes(element) == 4)
      machine_.signals[{grid.memory, grid.rows[0]}].Restart((*this)[op["value"]].integer);
    if (exact && machine_.has_data)
      std::memcpy(&grid.memory->data[grid.rows[0]], &(*this)[op["value"]].integer, 8);
    return;
  }
  const Value result = op_->getResult(0);
  last_poll_ = {op_, machine_.steps};
  const double number = Read(grid)(0, 0);
  SetNumber(result, machine_.has_data || !IsInteger(element) ? number
                    : machine_.variation == 0
                        ? kMadeUpInteger
                        : VariedInteger(machine_.variation, grid.memory->name, grid.rows[0]));
  // Even when only sync is checked, the table of the ranks' windows is real.
  if (exact && grid.rows[0] >= 0 && grid.rows[0] + 8 <= std::ssize(grid.memory->data))
    std::memcpy(&values_[result].integer, &grid.memory->data[grid.rows[0]], 8);
}

void SimCore::Print(const Instruction& op) {
  const auto reason = op_->getAttrOfType<mlir::StringAttr>(kReasonAttr);
  Expect(!isa<TrapOp>(op_) || !IsDecided(), op_, "{} has reached this trap{}", Name(),
         reason ? ": " + reason.str() : "");
  if (isa<TrapOp>(op_)) return;
  std::string& text = printed_;
  if (isa<PrintOp>(op_)) {
    const Datum& value = (*this)[op["value"]];
    StringRef format = op.Text("format").rtrim('\n');
    // In C that prints nothing of a zero, unlike in fmt.
    if (value.integer == 0) format.consume_back("%.0d");
    text += op["value"].getType().isIntOrIndex() ? fmt::sprintf(format.str(), value.integer)
                                                 : fmt::sprintf(format.str(), Number(op["value"]));
  }
  if (const Value source = op["src"]) {
    const Plane plane = Read(IsView(source.getType()) ? ViewGrid(source) : TileGrid(source));
    for (int64_t i = 0; i < plane.rows; ++i)
      text += fmt::format("[{:.6g}]",
                          fmt::join(ArrayRef(plane.values).slice(i * plane.cols, plane.cols), " "));
  }
  if (op_->hasAttr(kContinuesAttr)) return;
  if (machine_.has_data) mlir::emitRemark(op_->getLoc()) << Name() << " prints " << text;
  text.clear();
}

bool SimCore::Execute(const DecodedOp& decoded) {
  const Instruction& op = decoded.instruction;
  const Family family = op.family();
  if (family >= Family::kFifoOpen && family <= Family::kFifoScale) return UseFifo(op);
  if (family == Family::kSyncAll) return SyncAll(op);
  if (family == Family::kAwait) return Await(op);
  if (family == Family::kNotify && id_.index == machine_.slow_core &&
      !std::exchange(released_, false))
    return false;
  const Core needed = decoded.needed_core;
  // Outside all sections, an op runs where its tiles are.
  if (id_.kind != Core::kAny && needed != Core::kAny && needed != id_.kind) {
    for (const Value result : op_->getResults()) values_[result] = {};
    return true;
  }
  Begin(decoded.route);
  if (!decoded.facts.claims.empty()) FollowFacts(op, decoded.facts, false);
  switch (family) {
    case Family::kLoad:
    case Family::kStore:
      Transfer(op);
      break;
    case Family::kMove:
    case Family::kExtract:
    case Family::kInsert:
    case Family::kFillPad:
      Move(op);
      break;
    case Family::kScalarLoad:
    case Family::kScalarStore:
      AccessScalar(op);
      break;
    case Family::kDebug:
      Print(op);
      break;
    case Family::kRemoteCopy:
    case Family::kAsyncCopy:
      CopyRemote(op);
      break;
    case Family::kCollective:
      Collective(op);
      break;
    case Family::kNotify:
      Notify(op);
      break;
    case Family::kSetup:
      break;
    case Family::kSession:
      values_[op_->getResult(0)] = Datum::Holding(Clock(id_.index));
      break;
    case Family::kAsyncWait:
      // A test tells nothing unless its answer is looked at.
      if (op_->getName().stripDialect() == "comm.wait_async_event" || !op_->use_empty())
        Stall(Object<Clock>(op["event"]));
      Return(1);
      break;
    case Family::kIdentity:
      Return(isa<BlockIndexOp>(op_)      ? id_.block
             : isa<BlockCountOp>(op_)    ? machine_.options.blocks
             : isa<SubblockIndexOp>(op_) ? id_.subblock
                                         : std::max(machine_.vector_cores, 1));
      break;
    case Family::kBind:
      // Scales lie at a sixteenth of their tile's address.
      TileOf(op["dst"]).address = TileOf(op["src"]).address / 16;
      TileOf(op["dst"]).memory = MemoryFor(op.Tile("dst"));
      break;
    default:
      Compute(op);
  }
  if (!decoded.facts.claims.empty()) FollowFacts(op, decoded.facts, true);
  End();
  if (family != Family::kAsyncCopy) return true;
  const bool goes_on = route_.first == kDma;
  if (!goes_on) Stall(DrainedAll());
  values_[op_->getResult(0)] = Datum::Holding(goes_on ? Drained(kDma) : Clock(id_.index));
  return true;
}

}  // namespace tileweave::pto
