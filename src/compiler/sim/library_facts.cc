// Follows the facts of an op's record, with the shapes and addresses that it has in this run.
#include "compiler/sim/core.h"

namespace tileweave::pto {
namespace {

bool Intersect(const Grid& a, const Grid& b) {
  const std::vector<ByteRun> x = a.Runs(), y = b.Runs();
  for (size_t i = 0, j = 0; i < x.size() && j < y.size(); ++(x[i].end < y[j].end ? i : j)) {
    if (x[i].begin < y[j].end && y[j].begin < x[i].end) return true;
  }
  return false;
}

bool IsOpen(const Claim& claim) {
  return !claim.holds.IsExact() || !claim.rows.IsExact() || !claim.cols.IsExact();
}

}  // namespace

LibraryFacts::LibraryFacts(const Instruction& op) {
  if (!op || op.spec().facts.empty()) return;
  const Shapes known(op);
  claims = ClaimsOf(known, TargetOf(op.op()));
  // The emitter sees to these.
  llvm::erase_if(claims, [](const Claim& claim) {
    return claim.Is(FactKind::kPassedAs) || claim.Is(FactKind::kCalledAs) ||
           claim.Is(FactKind::kGuarded) || (claim.Is(FactKind::kApart) && claim.fact->spare);
  });
  if (llvm::any_of(claims, [](const Claim& claim) {
        return IsOpen(claim) || (claim.Is(FactKind::kScratch) && !claim.bound.IsExact());
      }))
    shapes = std::make_unique<Shapes>(known);
}

// Most runs of an op have the numbers of the one before.
void SimCore::SettleFacts(LibraryFacts& facts) {
  SmallVector<int64_t, 16> numbers;
  for (const Shape& shape : facts.shapes->slots) {
    if (!shape.given || shape.value.getDefiningOp() == op_) continue;
    if (shape.view) {
      numbers.append(ViewOf(shape.value).shape);
      numbers.append(ViewOf(shape.value).strides);
    } else if (isa<TileType>(shape.value.getType())) {
      const TileHandle& tile = TileOf(shape.value);
      numbers.append({tile.valid_rows, tile.valid_cols, tile.address % 128, tile.address == 0});
    } else {
      numbers.push_back((*this)[shape.value].integer);
    }
  }
  if (numbers == facts.numbers) return;
  facts.numbers = numbers;
  for (Shape& shape : facts.shapes->slots) {
    if (!shape.given || shape.value.getDefiningOp() == op_) continue;
    if (shape.view) {
      const ViewHandle& view = ViewOf(shape.value);
      shape.SetView(llvm::to_vector_of<Amount>(view.shape),
                    llvm::to_vector_of<Amount>(view.strides));
    } else if (isa<TileType>(shape.value.getType())) {
      const TileHandle& tile = TileOf(shape.value);
      std::tie(shape.rows, shape.cols, shape.address) =
          std::tuple(tile.valid_rows, tile.valid_cols, tile.address);
    } else if (shape.value.getType().isIntOrIndex()) {
      shape.number = (*this)[shape.value].integer;
    }
  }
  for (Claim& claim : facts.claims) {
    claim = Evaluate(*claim.fact, *facts.shapes);
    if (!claim.holds.Maybe()) continue;
    if (const std::string fault = FaultOf(*facts.shapes, claim, machine_.arch); !fault.empty())
      OutOfRange("unsupported", fault);
  }
}

void SimCore::CheckOverwriting(Value read, Value written) {
  const TileHandle &from = TileOf(read), &to = TileOf(written);
  if (from.memory == to.memory && to.address < from.address + from.layout.bytes &&
      from.address < to.address + to.layout.bytes)
    CheckOverwriting(TileGrid(read), TileGrid(written));
}

void SimCore::CheckOverwriting(const Grid& read, const Grid& written) {
  if (!Intersect(read, written) || !machine_.findings.IsNew("race", op_, op_)) return;
  machine_.findings.Report(
      "race", op_,
      fmt::format("{} writes {} over elements of {} that it has yet to read; give the two "
                  "different memory",
                  op_->getName().getStringRef(), Mention(written.handle), Mention(read.handle)));
}

void SimCore::TouchOnOtherPipes(const Instruction& op, const Claim& claim, bool finished) {
  Effects effects;
  AddEffects(op, claim, route_, effects);
  for (const MemoryUse& use : effects.uses) {
    // The scalar unit goes first, unless it waits for the op's own pipe.
    if (finished != (use.first == route_.first)) continue;
    Clock known =
        finished || RunsInOrder(use.first, machine_.arch) ? Drained(use.first) : Known(use.first);
    if (finished && RunsInOrder(use.last, machine_.arch)) known.Join(Drained(use.last));
    for (int pipe = 0; pipe < kNumPipes; ++pipe) {
      if ((use.after >> pipe & 1) != 0) known.Join(Drained(static_cast<Pipe>(pipe)));
    }
    // Of a table, an op touches what its indices say.
    if (IsView(use.handle.getType()) && use.handle == op["mem"]) continue;
    const Epoch epoch = finished && use.last != route_.last
                            ? Epoch{id_.index, use.last, ++issued_[static_cast<int>(use.last)]}
                            : epoch_;
    Mark(IsView(use.handle.getType()) ? ViewGrid(use.handle) : TileGrid(use.handle),
         {op_, epoch, use.writes ? Touching::kWrite : Touching::kRead, false, use.first}, known);
  }
}

void SimCore::Spoil(const Grid& grid, bool needed) {
  if (grid.empty()) return;
  Mark(grid, {op_, epoch_, Touching::kWrite, needed}, clock_);
  if (!machine_.has_data) return;
  grid.memory->tainted = true;
  for (const ByteRun run : grid.Runs()) grid.memory->tags.Fill(run, kNeverWritten);
}

void SimCore::FollowFacts(const Instruction& op, LibraryFacts& facts, bool finished) {
  if (facts.shapes && !finished) SettleFacts(facts);
  for (const Claim& claim : facts.claims) {
    if (!claim.holds.Maybe()) continue;
    const Fact& fact = *claim.fact;
    if (claim.Is(FactKind::kTouches)) TouchOnOtherPipes(op, claim, finished);
    // An input is lost before the op reads it, and a result after it is written.
    if (claim.Is(FactKind::kBorrows))
      Spoil(Grid::Dense(LocalMemory(Space::kVec), claim.rows.least, Element::kU64, 1,
                        claim.cols.most / 8),
            true);
    if (finished) {
      LeaveRubbish(op, claim);
    } else if (claim.Is(FactKind::kEvents) && !flags_.empty()) {
      Effects effects;
      AddEffects(op, claim, route_, effects);
      CheckLibraryFlags(effects.ids);
    } else if (claim.Is(FactKind::kScratch)) {
      uses_scratch_ = true;
    } else if (claim.Is(FactKind::kApart) && op[fact.detail]) {
      for (const Value tile : Subjects(op, fact)) CheckOverwriting(tile, op[fact.detail]);
    } else if (claim.Is(FactKind::kTied)) {
      const int64_t own = TileOf(op[fact.slots]).address,
                    wanted = TileOf(op[fact.detail]).address / claim.bound.least;
      if (own != wanted)
        OutOfRange(
            "unsupported",
            fmt::format("{} is at address {}, but pto-isa takes it to be at {}, by that of {}",
                        fact.slots, own, wanted, fact.detail));
    } else if (claim.Is(FactKind::kLimits)) {
      Memory* vec = LocalMemory(Space::kVec);
      if (vec->limit != Capacity(Space::kVec, machine_.arch)) continue;
      vec->limit = claim.bound.least;
      if (vec->shadow.End() > vec->limit)
        OutOfRange("out-of-bounds", fmt::format("vec is in use up to byte {}, but {}",
                                                vec->shadow.End(), fact.note));
    }
  }
}

void SimCore::LeaveRubbish(const Instruction& op, const Claim& claim) {
  if (claim.Is(FactKind::kSpoils)) {
    for (const Value tile : Subjects(op, *claim.fact)) {
      const bool is_input = llvm::any_of(op.spec().slots, [&](const SlotSpec& slot) {
        return slot.role == Role::kRead && op[slot.name] == tile;
      });
      const TileType type = TileOf(tile).type;
      Spoil(is_input ? TileGrid(tile) : TileGrid(tile, type->rows, type->cols), is_input);
    }
  } else if (claim.Is(FactKind::kOverruns) && claim.rows.most > 0) {
    const TileHandle& tile = TileOf(op[claim.fact->slots]);
    const int64_t cols = std::min(claim.cols.most, tile.type->cols), from = claim.bound.most;
    Grid beyond = TileGrid(op[claim.fact->slots], claim.rows.most, cols);
    Spoil(beyond.Slice(0, claim.rows.most, std::min(from, cols), cols), false);
  }
}

}  // namespace tileweave::pto
