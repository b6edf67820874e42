#include "compiler/sim/blank_tiles.h"

#include "compiler/ir/constants.h"
#include "compiler/sim/decided.h"

namespace tileweave::pto {
namespace {

bool PassesElementsOn(const Instruction& op) {
  using enum Family;
  return llvm::is_contained({kElementwise, kRowReduce, kColReduce, kRowBroadcast, kColBroadcast,
                             kConvert, kTranspose, kMove, kMatrix, kStore},
                            op.family());
}

// False only if constant addresses show that the tile lies elsewhere.
bool MayHold(Value tile, const TileHandle& read, Arch arch) {
  if (SpaceOf(tile.getType()) != read.type->space) return false;
  while (Parent(tile)) tile = Parent(tile);
  auto one = tile.getDefiningOp<AllocTileOp>();
  const std::optional<int64_t> begin = ConstantOf(one ? one.getAddr() : Value());
  return !begin || (*begin < read.address + read.layout.bytes &&
                    read.address < *begin + LayoutOf(one.getType(), arch).bytes);
}

// Whether it would be unwritten whatever was made up: no op that might have written it has been
// skipped, or steered elsewhere, by such a value.
bool IsNeverWritten(const Machine& machine, Operation* reader, Value handle,
                    const TileHandle& tile) {
  for (; Parent(handle); handle = Parent(handle)) {
    if (isa<SubviewOp>(handle.getDefiningOp()) && !DependsOnlyOnGiven(machine, {}, reader, handle))
      return false;
  }
  if (!isa_and_nonnull<AllocTileOp, AllocMultiTileOp>(handle.getDefiningOp())) return false;
  // Outside all branches, it runs before any later op of its loops.
  bool runs_at_once = true;
  for (Operation* outer = reader; !isa<func::FuncOp>(outer); outer = outer->getParentOp())
    runs_at_once &= !isa<scf::IfOp, scf::IndexSwitchOp>(outer);
  bool is_later = false;
  for (Operation* op : Descendants(reader->getParentOfType<func::FuncOp>())) {
    if (isa<func::CallOp, SyncWaitOp, WaitIntraBlockOp, WaitCrossBlockOp>(op)) return false;
    is_later |= op == reader;
    const Instruction writer(op);
    if (!writer || op == reader || (is_later && runs_at_once)) continue;
    for (const SlotSpec& slot : writer.spec().slots) {
      const Value written = slot.IsOutput() ? writer[slot.name] : Value();
      if (written && MayHold(written, tile, machine.arch) &&
          !DependsOnlyOnGiven(machine, {}, op, ControlAround(op, op->getOperands())))
        return false;
    }
  }
  return true;
}

const TileHandle* TileIn(const Datum& datum) {
  const auto* tile = std::get_if<TileHandle>(datum.object.get());
  return tile != nullptr && tile->memory != nullptr && tile->valid_rows > 0 && tile->valid_cols > 0
             ? tile
             : nullptr;
}

struct Reach {
  int64_t rows = 1, cols = 1;
};

Reach Within(Reach reach, const TileHandle& tile) {
  return {std::min({reach.rows, tile.valid_rows, tile.type->rows}),
          std::min({reach.cols, tile.valid_cols, tile.type->cols})};
}

// Whether more than the first element can be followed: it works in vec, on extents that are not
// made up.
bool FollowsAll(Machine& machine, const Instruction& op) {
  const auto [verdict, added] = machine.findings.verdicts.try_emplace({nullptr, op.op()}, false);
  if (!added) return verdict->second;
  SmallVector<Value> shaped;
  for (const Value operand : op.op()->getOperands()) {
    const auto tile = dyn_cast<TileType>(operand.getType());
    if (tile && (tile->space != Space::kVec || tile->IsBoxed() || IsPair(ElementOf(tile))))
      return false;
    auto window = operand.getDefiningOp<PartitionOp>();
    if (window) llvm::append_range(shaped, window.getSizes());
    if (tile || (!window && IsView(operand.getType()))) shaped.push_back(operand);
  }
  const bool decided = !op["fp"] && DependsOnlyOnGiven(machine, {}, op.op(), shaped);
  return machine.findings.verdicts[{nullptr, op.op()}] = decided;
}

// How much the op makes.
Reach ResultReach(const Instruction& op, BlankTiles::Handles handles) {
  const TileHandle *src = op.Tile("src") ? TileIn(handles(op["src"])) : nullptr,
                   *dst = TileIn(handles(op["dst"]));
  const Reach all = {INT64_MAX, INT64_MAX}, read = src != nullptr ? Within(all, *src) : Reach();
  if (const auto* view = std::get_if<ViewHandle>(handles(op["dst"]).object.get())) {
    return {std::min(read.rows, ElementCount(ArrayRef(view->shape).drop_back())),
            std::min(read.cols, view->shape.back())};
  }
  if (dst == nullptr) return {};
  return Within(op.Is(Family::kRowReduce)   ? Reach{read.rows, 1}
                : op.Is(Family::kColReduce) ? Reach{1, read.cols}
                : op.Is(Family::kTranspose) ? Reach{read.cols, read.rows}
                : op.Is(Family::kMove)      ? read
                                            : all,
                *dst);
}

// What goes into that from one input. Where the two differ in extent, the smaller is repeated.
Grid InputGrid(const Instruction& op, std::string_view slot, const TileHandle& tile, Reach reach) {
  if (op.Is(Family::kTranspose)) return tile.Corner(reach.cols, reach.rows).Transposed();
  if (op.Is(Family::kRowReduce)) reach.cols = INT64_MAX;
  if (op.Is(Family::kColReduce)) reach.rows = INT64_MAX;
  if (op.Is(Family::kRowBroadcast) && slot == "src") reach.cols = 1;
  if (op.Is(Family::kColBroadcast) && slot != "src0") reach.rows = 1;
  reach = Within(reach, tile);
  return tile.Corner(reach.rows, reach.cols);
}

}  // namespace

std::vector<uint8_t> BlankTiles::TagsOf(Machine& machine, const Instruction& op, Value handle,
                                        const TileHandle& tile, const Grid& grid) {
  const Shadow& shadow = tile.memory->shadow;
  const std::vector<ByteRun> runs = grid.Runs();
  uint8_t unwritten = kDefined;
  if (!llvm::all_of(runs, [&](ByteRun run) { return shadow.HasWritten(run); })) {
    const auto [verdict, added] =
        machine.findings.verdicts.try_emplace({handle.getAsOpaquePointer(), op.op()}, false);
    if (added) verdict->second = IsNeverWritten(machine, op.op(), handle, tile);
    if (verdict->second) unwritten = machine.findings.TagFor(op.op(), handle);
  }
  if (unwritten == kDefined && blanks_.lower_bound({tile.memory, runs.front().begin}) ==
                                   blanks_.lower_bound({tile.memory, runs.back().end}))
    return {};
  std::vector<uint8_t> tags;
  for (const int64_t row : grid.rows) {
    for (const int64_t col : grid.cols) {
      Operation* writer = shadow.WriterOf(row + col);
      const auto blank = blanks_.find({tile.memory, row + col});
      tags.push_back(writer == nullptr ? unwritten
                     : blank != blanks_.end() && blank->second.first == writer
                         ? blank->second.second
                         : kDefined);
    }
  }
  return tags;
}

void BlankTiles::Record(Operation* writer, const Grid& grid, ArrayRef<uint8_t> tags) {
  for (const ByteRun run : blanks_.empty() ? std::vector<ByteRun>() : grid.Runs())
    blanks_.erase(blanks_.lower_bound({grid.memory, run.begin}),
                  blanks_.lower_bound({grid.memory, run.end}));
  for (int64_t k = 0; k < std::ssize(tags); ++k) {
    if (tags[k] == kDefined) continue;
    blanks_[{grid.memory, grid.rows[k / grid.NumCols()] + grid.cols[k % grid.NumCols()]}] = {
        writer, tags[k]};
  }
}

void BlankTiles::Follow(Machine& machine, const Instruction& op, Handles handles) {
  if (!PassesElementsOn(op)) return;
  const auto is_written = [&](const SlotSpec& slot) {
    const TileHandle* tile =
        op.Reads(slot) && op[slot.name] ? TileIn(handles(op[slot.name])) : nullptr;
    if (tile == nullptr) return true;
    const Reach valid =
        tile->type->space == Space::kVec ? Within({INT64_MAX, INT64_MAX}, *tile) : Reach();
    return llvm::all_of(tile->Corner(valid.rows, valid.cols).Runs(),
                        [&](ByteRun run) { return tile->memory->shadow.HasWritten(run); });
  };
  if (blanks_.empty() && llvm::all_of(op.spec().slots, is_written)) return;
  const bool follows_all = FollowsAll(machine, op);
  const Reach reach = follows_all ? ResultReach(op, handles) : Reach();
  if (reach.rows <= 0 || reach.cols <= 0) return;
  std::vector<uint8_t> made;
  for (const SlotSpec& slot : op.spec().slots) {
    const Value input = op.Reads(slot) ? op[slot.name] : Value();
    const TileHandle* tile = input ? TileIn(handles(input)) : nullptr;
    if (tile == nullptr) continue;
    const Grid grid = follows_all ? InputGrid(op, slot.name, *tile, reach) : tile->Corner(1, 1);
    const std::vector<uint8_t> tags = TagsOf(machine, op, input, *tile, grid);
    if (tags.empty()) continue;
    made.resize(reach.rows * reach.cols, kDefined);
    for (int64_t i = 0; i < std::max(reach.rows, grid.NumRows()); ++i) {
      for (int64_t j = 0; j < std::max(reach.cols, grid.NumCols()); ++j) {
        uint8_t& tag = made[i % reach.rows * reach.cols + j % reach.cols];
        tag = std::max(tag, tags[i % grid.NumRows() * grid.NumCols() + j % grid.NumCols()]);
      }
    }
  }
  if (op.Is(Family::kStore)) {
    const uint8_t tag = made.empty() ? kDefined : std::ranges::max(made);
    if (tag != kDefined) machine.findings.ReportUndefined(tag, op.op(), "global memory");
  } else if (const TileHandle* result = TileIn(handles(op.Destination()))) {
    Record(op.op(), result->Corner(reach.rows, reach.cols), made);
  }
}

}  // namespace tileweave::pto
