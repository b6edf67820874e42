// The FIFOs between a block's cube core and its vector cores.
#include "compiler/ir/rules.h"
#include "compiler/sim/core.h"

namespace tileweave::pto {
namespace {

// The part of a tile that belongs to a vector core. With an odd extent, the first gets more.
Grid Half(const Grid& whole, int64_t split, int64_t subblock) {
  if (split == 0) return whole;
  const int64_t rows = split % 2 == 1 ? (whole.NumRows() + 1) / 2 : whole.NumRows(),
                cols = split % 2 == 0 ? (whole.NumCols() + 1) / 2 : whole.NumCols();
  return whole.Slice(split % 2 == 1 ? subblock * rows : 0, rows,
                     split % 2 == 0 ? subblock * cols : 0, cols);
}

// The pipe on which the library waits for a free slot, fills it and announces it.
Pipe FillingPipe(const FifoEnd& end) { return end.core == Core::kCube ? Pipe::kFix : Pipe::kMte3; }

// The pipe on which it waits for a full slot, and gives it back.
Pipe EmptyingPipe(const FifoEnd& end, bool through_global) {
  return through_global ? Pipe::kMte2 : end.core == Core::kCube ? Pipe::kMte1 : Pipe::kV;
}

}  // namespace

SmallVector<FifoLane*, 2> SimCore::LanesOf(const FifoEnd& end, Direction direction) {
  // On A5 a FIFO that is not split has one vector core at its end.
  const int count =
      end.no_split && machine_.arch == Arch::kA5 ? 1 : std::max(machine_.vector_cores, 1);
  SmallVector<FifoLane*, 2> lanes;
  for (int lane = 0; lane < count; ++lane) {
    if (id_.kind != Core::kVector || count == 1 || lane == id_.subblock)
      lanes.push_back(&machine_.lanes[{id_.block_start, end.number, direction, lane}]);
  }
  return lanes;
}

bool SimCore::ClaimSlot(const FifoEnd& end, ArrayRef<FifoLane*> lanes) {
  // Slots are given back in batches, and only the first push of each waits.
  const auto needed = [&](const FifoLane* lane) {
    return lane->claimed >= end.slots && lane->claimed % end.Batch() == 0 ? end.Batch() : 0;
  };
  const auto is_full = [&](const FifoLane* lane) { return std::ssize(lane->frees) < needed(lane); };
  if (llvm::any_of(lanes, is_full) && (end.peer != nullptr || machine_.has_data)) {
    return Wait(
        fmt::format("a free slot of the FIFO from line {}, which gives its {} back {} at a time",
                    LineOf(end.op), end.slots, end.Batch()));
  }
  for (FifoLane* lane : lanes) {
    for (int64_t left = needed(lane); left > 0 && !lane->frees.empty(); --left) {
      Receive(FillingPipe(end), lane->frees.front());
      lane->frees.pop_front();
    }
    ++lane->claimed;
  }
  return true;
}

void SimCore::BindSlot(const Instruction& op, const FifoEnd& end, Direction direction,
                       int64_t turn) {
  const Value entry = EntryOf(op);
  ViewHandle view = ViewOf(end.global);
  const int64_t ring = end.dir_mask == 3 && direction == kToCube ? end.slots : 0;
  view.address += (ring + turn % end.slots) * end.slot_bytes;
  const ArrayRef<int64_t> shape = ViewShape(entry.getType());
  // An entry of another rank than the slot has no gaps.
  const bool dense = shape.size() != view.shape.size();
  if (dense) view.strides = view.shape = SmallVector<int64_t, 5>(shape.size(), 1);
  for (size_t i = shape.size(); i-- > 0;) {
    if (shape[i] != kDynamic) view.shape[i] = shape[i];
    if (dense && i + 1 < shape.size()) view.strides[i] = view.shape[i + 1] * view.strides[i + 1];
  }
  // Each vector core has its half, which the library finds by the extents alone.
  const int64_t split = op.Integer("split");
  if (split != 0 && id_.subblock == 1) {
    const bool by_rows = split % 2 == 1 && shape.size() >= 2;
    if (by_rows && view.strides.end()[-2] != view.shape.back()) {
      OutOfRange("unsupported",
                 fmt::format("the rows of a slot are {} elements apart, but pto-isa finds the "
                             "lower half as if they were {}, as wide as the entry",
                             view.strides.end()[-2], view.shape.back()),
                 end.global);
    }
    view.address += (by_rows ? view.shape.end()[-2] : 1) * view.shape.back() * Bytes(view.element);
  }
  view.room = view.shape;
  values_[entry] = Datum::Holding(view);
}

void SimCore::Push(const Instruction& op, const FifoEnd& end, ArrayRef<FifoLane*> lanes) {
  const Value entry = op["entry"];
  const bool is_view = IsView(entry.getType());
  const Pipe pipe = is_view ? FillingPipe(end) : op.RouteOn(machine_.arch).first;
  Begin({pipe, pipe});
  const Grid whole = is_view ? Grid() : TileGrid(entry);
  Element element = whole.element;
  for (const Instruction& use : end.epilogue ? ArrayRef(end.peer->uses) : ArrayRef<Instruction>()) {
    if (use.Is(Family::kFifoPop)) element = ElementOf(EntryOf(use).getType());
  }
  for (const auto [half, lane] : llvm::enumerate(lanes)) {
    const Grid part = lanes.size() > 1 ? Half(whole, op.Integer("split"), half) : whole;
    auto payload = std::make_shared<Memory>();
    payload->limit = part.NumRows() * part.NumCols() * Bytes(element);
    if (payload->limit > end.slot_bytes)
      OutOfRange("out-of-bounds", fmt::format("the tile has {} valid bytes, but a slot only {}",
                                              payload->limit, end.slot_bytes));
    const bool rectify = end.epilogue && end.epilogue.getRelu().text() != "no_relu";
    if (!is_view)
      MoveConverting(part, Grid::Dense(payload.get(), 0, element, part.NumRows(), part.NumCols()),
                     fifo_scales_.lookup(&end), rectify, false);
    ++lane->pushed;
    if (end.peer != nullptr || machine_.has_data)
      lane->entries.push_back({op_, epoch_, clock_, clock_, payload, element, part.NumRows(),
                               part.NumCols(), is_view ? 0 : StorageFormat(entry).cols});
  }
  End();
  for (FifoLane* lane : lanes) {
    if (!lane->entries.empty()) lane->entries.back().complete = Drained(pipe);
  }
}

// A slot has no shape of its own: the consumer reads it by its tile's.
void SimCore::CheckPopped(const Instruction& op, const FifoEnd& end, const FifoLane::Entry& pushed,
                          bool joins) {
  const TileHandle& tile = TileOf(EntryOf(op));
  if (pushed.rows <= 1 || pushed.cols == 0 || tile.valid_rows == 0 || tile.valid_cols == 0) return;
  const bool by_columns = op.Integer("split") != 0 && op.Integer("split") % 2 == 0;
  const bool by_valid = machine_.arch == Arch::kA3;
  if (!by_valid && end.epilogue && end.epilogue.getLayout().text() != "nz2nd") return;
  int64_t written = by_valid ? pushed.cols : pushed.pitch;
  if (by_columns && joins) written *= 2;
  if (by_columns && !by_valid && end.core == Core::kVector) written /= 2;
  const int64_t read = by_valid ? tile.valid_cols : tile.type->cols;
  if (written == read || (by_columns && end.core == Core::kCube && !joins)) return;
  OutOfRange(
      "unsupported",
      fmt::format("line {} pushed rows of {} elements, but {} has {} {}columns", LineOf(pushed.op),
                  written, Mention(EntryOf(op)), read, by_valid ? "valid " : ""));
}

bool SimCore::Pop(const Instruction& op, const FifoEnd& end, ArrayRef<FifoLane*> lanes) {
  // Where the producer is not in the file, checking sync alone takes its tiles as given.
  const bool given = end.peer == nullptr && !machine_.has_data;
  if (!given && llvm::any_of(lanes, [](const FifoLane* lane) { return lane->entries.empty(); })) {
    return Wait(fmt::format("entry {} of the FIFO from line {}, which has not been pushed",
                            lanes[0]->popped + 1, LineOf(end.op)));
  }
  const Value entry = EntryOf(op);
  const Direction direction = end.Incoming();
  const bool through_global =
      machine_.arch == Arch::kA3 || (end.global && IsView(end.global.getType()));
  for (const FifoLane* lane : lanes) {
    if (!given) Receive(EmptyingPipe(end, through_global), lane->entries.front().complete);
  }
  Begin(through_global ? Route{Pipe::kMte2, Pipe::kMte2} : Route{Pipe::kS, Pipe::kS});
  if (IsView(entry.getType())) {
    BindSlot(op, end, direction, lanes[0]->popped);
  } else {
    const auto type = cast<TileType>(entry.getType());
    if (op_->getNumResults() > 0)
      values_[entry] = Datum::Holding(NewTile(type, op["valid_row"], op["valid_col"]));
    Expect(end.buffers[direction] != nullptr, op_, "this FIFO has no buffer to pop a tile into");
    PlaceTile(
        TileOf(entry), MemoryFor(type),
        Integer(end.buffers[direction]) + lanes[0]->popped % end.local_slots * end.slot_bytes);
    const Grid whole = TileGrid(entry, type->rows, type->cols);
    // After the detour, all that is valid here is loaded, whatever was pushed.
    if (given || through_global) Mark(TileGrid(entry), Touching::kWrite);
    if (machine_.has_data) whole.memory->Grow(whole.Runs().back().end);
    for (size_t half = 0; half < (given                      ? 0
                                  : op.Integer("split") == 0 ? 1
                                                             : lanes.size());
         ++half) {
      const FifoLane::Entry& pushed = lanes[half]->entries.front();
      Grid to = (lanes.size() > 1 ? Half(whole, op.Integer("split"), half) : whole)
                    .Slice(0, pushed.rows, 0, pushed.cols);
      const Grid from =
          Grid::Dense(pushed.payload.get(), 0, pushed.element, pushed.rows, pushed.cols)
              .Slice(0, to.NumRows(), 0, to.NumCols());
      Expect(Bytes(from.element) == Bytes(to.element), op_,
             "the tile that line {} pushed has elements of {} bytes, not {}", LineOf(pushed.op),
             Bytes(from.element), Bytes(to.element));
      CheckPopped(op, end, pushed, lanes.size() > 1);
      if (machine_.has_data && from.NumRows() * from.NumCols() < pushed.rows * pushed.cols &&
          machine_.findings.IsNew("pop", op_)) {
        mlir::emitWarning(op_->getLoc(),
                          fmt::format("line {} pushed {}x{} elements, of which only {}x{} fit here",
                                      LineOf(pushed.op), pushed.rows, pushed.cols, from.NumRows(),
                                      from.NumCols()));
      }
      // Without the detour, it was the producer that wrote here.
      if (!through_global) Mark(to, {pushed.op, pushed.epoch, Touching::kWrite}, pushed.started);
      if (machine_.has_data) CopyElements(from, to, kNeverWritten);
    }
  }
  End();
  for (FifoLane* lane : lanes) {
    ++lane->popped;
    lane->last_pop = op_;
    if (!given) lane->entries.pop_front();
    // On A2/A3 the slot in global memory is free as soon as the tile is out of it.
    if (machine_.arch == Arch::kA3 && !IsView(entry.getType()) && !given)
      lane->frees.push_back(Drained(Pipe::kMte2));
  }
  return true;
}

void SimCore::Free(const Instruction& op, const FifoEnd& end, ArrayRef<FifoLane*> lanes) {
  const bool is_view = op["entry"] && IsView(op["entry"].getType());
  if (lanes[0]->freed == lanes[0]->popped) {
    if (machine_.findings.IsNew("unbalanced", op_))
      machine_.findings.Report("unbalanced", op_,
                               "a slot is freed, but none has been popped since the last free");
    return;
  }
  // The library signals if the latest pop ends a batch, whichever slot is meant.
  const int64_t freed = lanes[0]->freed + 1, popped = lanes[0]->popped;
  if ((machine_.arch == Arch::kA5 || is_view) && end.Batch() > 1 && freed != popped &&
      (freed % end.Batch() == 0 || popped % end.Batch() == 0) &&
      machine_.findings.IsNew("unbalanced", op_)) {
    machine_.findings.Report(
        "unbalanced", op_,
        fmt::format("entry {} is freed after entry {} was popped, but pto-isa gives slots back by "
                    "the latest pop; free each before the next pop",
                    freed, popped));
  }
  Clock clock = Drained(EmptyingPipe(end, is_view || (end.global && IsView(end.global.getType()))));
  clock.Join(Drained(Pipe::kS));
  for (FifoLane* lane : lanes) {
    ++lane->freed;
    if ((machine_.arch == Arch::kA5 || is_view) && end.peer != nullptr)
      lane->frees.push_back(clock);
  }
}

bool SimCore::UseFifo(const Instruction& op) {
  const FifoEnd& end = machine_.fifos.EndOf(op_);
  if (op.Is(Family::kFifoOpen)) {
    if (op_->getNumResults() > 0) Return(0);
    return true;
  }
  if (op.Is(Family::kFifoScale)) {
    fifo_scales_[&end] = op["value"];
    return true;
  }
  const bool produces = op.Is(Family::kFifoPush) || op.Is(Family::kFifoAlloc);
  const SmallVector<FifoLane*, 2> lanes = LanesOf(end, produces ? end.Outgoing() : end.Incoming());
  if (op.Is(Family::kFifoPop)) return Pop(op, end, lanes);
  if (op.Is(Family::kFifoFree)) {
    Free(op, end, lanes);
    return true;
  }
  const bool has_slot = op.Is(Family::kFifoPush) && lanes[0]->claimed > lanes[0]->pushed;
  if (!has_slot && !ClaimSlot(end, lanes)) return false;
  if (op.Is(Family::kFifoPush)) Push(op, end, lanes);
  if (op.Is(Family::kFifoAlloc) && IsView(EntryOf(op).getType()))
    BindSlot(op, end, end.Outgoing(), lanes[0]->claimed - 1);
  return true;
}

}  // namespace tileweave::pto
