// Every access to memory passes through here, and is checked for bounds and races.
#include <cstring>

#include "compiler/ir/room.h"
#include "compiler/sim/core.h"

namespace tileweave::pto {
namespace {

// 16 repeats of a vector instruction.
constexpr int64_t kLongVectorBytes = 4096;
constexpr int64_t kCacheLineBytes = 64;

// Orders that the hardware keeps without a barrier, and that other compilers' output relies on.
bool KeepsOrder(const Touch& earlier, const Touch& later) {
  if (earlier.epoch.core != later.epoch.core || earlier.epoch.lane != later.epoch.lane ||
      earlier.how != Touching::kWrite)
    return false;
  if (later.epoch.lane == Pipe::kMte2)
    return later.how == Touching::kWrite && earlier.span.begin == later.span.begin &&
           Instruction(earlier.op).Is(Family::kLoad) && Instruction(later.op).Is(Family::kLoad);
  if (RegisterOp(later.op)) return false;
  // The reader starts at the front of what the writer has long finished.
  return later.epoch.lane == Pipe::kV && earlier.span == later.span &&
         earlier.bytes == later.bytes && later.bytes >= kLongVectorBytes;
}

std::string Remedy(const Touch& earlier, const Touch& later, Pipe later_pipe,
                   const SimCore::Identity& first, const SimCore::Identity& second) {
  const std::string_view from = LaneName(earlier.epoch.lane), to = LaneName(later_pipe);
  const auto either_is = [&](Family family) {
    return Instruction(earlier.op).Is(family) || Instruction(later.op).Is(family);
  };
  if (earlier.fills_line || later.fills_line)
    return "the scalar unit writes back whole cache lines of 64 bytes, so give each core its own";
  if (first.index != second.index && (either_is(Family::kNotify) || either_is(Family::kAwait)))
    return Instruction(earlier.op).Is(Family::kNotify) && Instruction(later.op).Is(Family::kNotify)
               ? "let a signal only count upwards, or put a barrier on each side of its reset"
               : "change a signal only with comm.tnotify and read it only with comm.twait or "
                 "comm.ttest, or put a barrier on each side of this access";
  if (first.rank != second.rank)
    return "drain the pipes and fence before a comm.tnotify on one rank, and comm.twait for it on "
           "the other";
  if (first.block != second.block)
    return "give the blocks different memory, or order them with a syncall, or with a fence, a "
           "comm.tnotify and a comm.twait";
  if (first.index != second.index && either_is(Family::kFifoPush))
    return "finish with a popped tile before its tfree, and keep other tiles out of the FIFO's "
           "buffer";
  if (first.index != second.index && first.kind == second.kind)
    return fmt::format(
        "give the vector cores different memory, or let both run sync.set <PIPE_{}> and sync.wait "
        "<PIPE_{}> with ffts_mode = 1",
        from, to);
  if (first.index != second.index)
    return fmt::format(
        "order the cores with a FIFO, or with sync.set <PIPE_{}> and sync.wait <PIPE_{}>", from,
        to);
  if (from == to && later_pipe == Pipe::kV && RegisterOp(later.op))
    return "put a mem_bar \"VST_VLD\" between them";
  if (earlier.epoch.lane == kDma) return "put a comm.wait_async_event between them";
  if (later.epoch.lane == kDma)
    return fmt::format("put a set_flag and a wait_flag from PIPE_{} to PIPE_S between them", from);
  return from == to
             ? fmt::format("put a barrier <PIPE_{}> between them", from)
             : fmt::format("put a set_flag and a wait_flag from PIPE_{} to PIPE_{} between them",
                           from, to);
}

}  // namespace

void SimCore::ReportRace(const Grid& grid, const Touch& earlier, const Touch& later,
                         ByteRun bytes) {
  if ((earlier.fills_line || later.fills_line) && earlier.epoch.core == later.epoch.core) return;
  // What is in memory may be just what keeps the cores apart.
  if (machine_.variation > 0 && earlier.epoch.core != later.epoch.core) return;
  const bool spoilt = earlier.spoils && later.how == Touching::kRead;
  if ((!spoilt && KeepsOrder(earlier, later)) ||
      !machine_.findings.IsNew("race", earlier.op, later.op))
    return;
  if (spoilt) {
    return machine_.findings.Report(
        "race", later.op,
        fmt::format(
            "{} reads bytes {} to {} of {}, which pto-isa overwrites within the {} at line {}",
            later.op->getName().getStringRef(), bytes.begin, bytes.end - 1, grid.memory->name,
            earlier.op->getName().getStringRef(), LineOf(earlier.op)),
        {{earlier.op->getLoc(), "it works in them here"}});
  }
  const SimCore &first = *machine_.cores[earlier.epoch.core],
                &second = *machine_.cores[later.epoch.core];
  const auto who = [&](const Touch& touch, const SimCore& core) {
    const Route route =
        Instruction(touch.op) ? Instruction(touch.op).RouteOn(machine_.arch) : Route{};
    return fmt::format(
        "{} on {}{}{}", touch.op->getName().getStringRef(),
        route.first != route.last ? fmt::format("{} to ", LaneName(route.first)) : "",
        LaneName(touch.pipe != Pipe::kAll && &touch == &later ? touch.pipe : touch.epoch.lane),
        machine_.cores.size() > 1 ? " of " + core.Name() : "");
  };
  const Pipe pipe = later.pipe != Pipe::kAll ? later.pipe
                    : later.op == op_        ? PipeTouching(grid, later.how)
                                             : later.epoch.lane;
  const auto verb = [](const Touch& touch) {
    return std::array{"reads", "writes", "updates", "polls"}[static_cast<int>(touch.how)];
  };
  Notes notes = {{earlier.op->getLoc(), fmt::format("the other access: {} {} them here",
                                                    who(earlier, first), verb(earlier))}};
  if (&first != &second && first.notifies_ && second.last_signal_ != nullptr &&
      second.last_signal_ != later.op)
    notes.emplace_back(
        second.last_signal_->getLoc(),
        fmt::format(
            "the last signal that {} has passed. It can get past here without any notify that "
            "announces the other access, so check the value, and what drains before the notify",
            second.Name()));
  machine_.findings.Report(
      "race", later.op,
      fmt::format(
          "{} {} bytes {} to {} of {}, which {} {} at line {}, and nothing orders the two; {}",
          who(later, second), verb(later), bytes.begin, bytes.end - 1, grid.memory->name,
          who(earlier, first), verb(earlier), LineOf(earlier.op),
          Remedy(earlier, later, pipe, first.id_, second.id_)),
      notes);
}

Pipe SimCore::PipeTouching(const Grid& grid, Touching how) const {
  return grid.memory->global && how != Touching::kRead ? route_.last : route_.first;
}

void SimCore::FillCacheLine(Memory* memory, int64_t byte) {
  if (machine_.cores.size() == 1 || byte < 0 || byte >= memory->limit || IsRoomy(op_)) return;
  const int64_t line = byte / kCacheLineBytes * kCacheLineBytes;
  Mark(Grid::Dense(memory, line, Element::kU8, 1, std::min(memory->limit - line, kCacheLineBytes)),
       {.op = op_, .epoch = epoch_, .fills_line = true}, clock_);
}

void SimCore::Mark(const Grid& grid, Touching how) {
  if (grid.empty()) return;
  if (PipeTouching(grid, how) == route_.first) return Mark(grid, {op_, epoch_, how}, clock_);
  Clock known = clock_;
  known.Join(Known(route_.last));
  Mark(grid, {op_, epoch_, how}, known);
}

void SimCore::Mark(const Grid& grid, const Touch& untimed, const Clock& known) {
  std::vector<ByteRun> runs = grid.Runs();
  if (runs.empty()) return;
  Touch touch = untimed;
  touch.span = {runs.front().begin, runs.back().end};
  touch.bytes = grid.NumRows() * grid.NumCols() * Bytes(grid.element);
  const bool wrapped = llvm::any_of(runs, [](ByteRun run) { return run.end <= run.begin; });
  if (touch.span.begin < 0 || touch.span.end > grid.memory->limit || wrapped) {
    OutOfRange("out-of-bounds",
               fmt::format("it {} bytes {} to {} of {}, which has {}",
                           touch.how == Touching::kRead ? "reads" : "writes", touch.span.begin,
                           touch.span.end - 1, grid.memory->name, grid.memory->limit));
    if (wrapped) return;
  }
  grid.memory->reach = std::max(grid.memory->reach, touch.span.end);
  if (machine_.has_data) grid.memory->Grow(touch.span.end);
  if (!machine_.has_data && touch.how == Touching::kWrite) ClearSignals(grid.memory, runs);
  bytes_ = std::max(bytes_, touch.bytes);
  grid.memory->shadow.Record(
      std::move(runs), touch, known,
      [&](const Touch& earlier, ByteRun bytes) { ReportRace(grid, earlier, touch, bytes); });
}

uint8_t SimCore::FirstReadTag(const Grid& grid) {
  if (grid.IsDefined()) return kDefined;
  const std::vector<ByteRun> runs = grid.Runs();
  const uint8_t* tags = grid.memory->tags.Spread(runs);
  for (const auto [begin, end] : runs) {
    if (std::memchr(tags + begin, kNeverWritten, end - begin) != nullptr)
      return machine_.findings.TagFor(op_, grid.handle, grid.memory);
  }
  return kNeverWritten;
}

Plane SimCore::Read(const Grid& grid) {
  Mark(grid, Touching::kRead);
  return machine_.has_data ? Decode(grid, FirstReadTag(grid)) : Plane(1, 1, 1);
}

void SimCore::Write(const Grid& grid, const Plane& plane, Narrowing narrowing) {
  Mark(grid, Touching::kWrite);
  if (machine_.has_data) Encode(plane, grid, narrowing);
}

void SimCore::Copy(const Grid& from, const Grid& to) {
  const int64_t rows = std::min(from.NumRows(), to.NumRows()),
                cols = std::min(from.NumCols(), to.NumCols());
  if (from.NumRows() != to.NumRows() || from.NumCols() != to.NumCols())
    return Copy(from.Slice(0, rows, 0, cols), to.Slice(0, rows, 0, cols));
  Mark(from, Touching::kRead);
  Mark(to, Touching::kWrite);
  if (machine_.has_data) CopyElements(from, to, FirstReadTag(from));
}

void SimCore::Accumulate(const Plane& plane, const Grid& grid, std::string_view function) {
  Mark(grid, Touching::kAtomic);
  if (!machine_.has_data) return;
  const std::array<Plane, 2> inputs = {Decode(grid, FirstReadTag(grid)), plane};
  Encode(MapPlanes(internal::FindScalarFunction(function), grid.element, grid.NumRows(),
                   grid.NumCols(), inputs),
         grid);
}

void SimCore::Scribble(Value scratch) {
  if (!scratch) return;
  const Grid grid = IsView(scratch.getType())
                        ? ViewGrid(scratch)
                        : TileGrid(scratch, TileOf(scratch).type->rows, TileOf(scratch).type->cols);
  Spoil(grid, false);
}

}  // namespace tileweave::pto
