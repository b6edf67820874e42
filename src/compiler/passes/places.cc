#include "compiler/passes/places.h"

#include "compiler/ir/constants.h"
#include "compiler/ir/distinct.h"
#include "compiler/passes/one_to_one.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Support/SaveAndRestore.h"

namespace tileweave::pto {
namespace {

constexpr Stripes kEverything = {0, int64_t{1} << 40};
// A handle with more alternatives, or more steps from its allocation, counts as its whole space.
constexpr size_t kMaxAlternatives = 64;
constexpr int kMaxHandleDepth = 200;

bool StripesOverlap(const Stripes& a, const Stripes& b) {
  if (a.End() <= b.begin || b.End() <= a.begin) return false;
  if (a.count == 1 || b.count == 1 || a.pitch != b.pitch) return true;
  const int64_t shift = llvm::mod(b.begin - a.begin, a.pitch);
  return shift < a.run || shift + b.run > a.pitch;
}

// The least number of runs of their scope after which the phases meet, from `least` on; or -1.
int Meeting(const Phase& earlier, const Phase& later, int least) {
  for (int d = least; d < least + earlier.modulus; ++d) {
    const int gap = earlier.fifo != nullptr ? d * earlier.pops + later.residue - earlier.residue
                                            : earlier.residue + d - later.residue;
    if (gap % earlier.modulus == 0) return d;
  }
  return -1;
}

Phase PhaseOf(Periodic& periodic, size_t k) {
  if (periodic.values.size() == 1) return {};
  return {periodic.loop.getBody(), static_cast<int>(periodic.values.size()), static_cast<int>(k)};
}

// The pop or alloc that gives a handle its address; may be null.
Operation* BinderOf(Value handle) {
  Operation* op = handle.getDefiningOp();
  if (Instruction(op)) return op;
  Operation* binder = nullptr;
  for (Operation* user : handle.getUsers()) {
    if (!isa<PopOp, AllocSlotOp, AssignOp>(user)) continue;
    if (binder != nullptr &&
        (isa<AssignOp>(user) || Instruction(user)["pipe"] != binder->getOperand(1)))
      return nullptr;
    binder = user;
  }
  return isa_and_nonnull<AssignOp>(binder) ? nullptr : binder;
}

}  // namespace

int Places::Number(const Place& place) {
  const auto [entry, added] = numbers_.try_emplace(place, places_.size());
  if (added) places_.push_back(&entry->first);
  return entry->second;
}

int Places::AnywhereGlobal() { return Number({Space::kGlobal, nullptr, kEverything}); }

int Places::WithoutWindow(int place) {
  Place changed = (*this)[place];
  changed.window = nullptr;
  return Number(changed);
}

int Places::WithPhase(int place, const Phase& phase) {
  Place changed = (*this)[place];
  changed.phase = phase;
  return Number(changed);
}

SmallVector<int, 2> Places::Of(Value handle) {
  if (SpaceOf(handle.getType()) == Space::kGlobal) return GlobalOf(handle);
  SmallVector<int, 2> places;
  for (const Tile& tile : TilesOf(handle)) places.push_back(Number(tile.place));
  return places;
}

SmallVector<int, 2> Places::OfSlots(const FifoEnd& end) {
  if (!end.buffers[kToVector] && !end.buffers[kToCube]) return GlobalOf(end.global);
  return {Number(Slots(end, end.core == Core::kCube ? Space::kMat : Space::kVec).place)};
}

SmallVector<int, 2> Places::GlobalOf(Value handle) {
  auto partition = handle.getDefiningOp<PartitionOp>();
  auto view = partition ? partition.getSource().getDefiningOp<MakeViewOp>() : nullptr;
  if (view && !one_to_one_.contains(view)) one_to_one_[view] = IsOneToOne(view);
  Operation* window = view && one_to_one_[view] ? partition : nullptr;
  SmallVector<int, 2> places;
  llvm::SmallSetVector<Value, 4> seen;
  seen.insert(handle);
  for (size_t i = 0; i < seen.size(); ++i) {
    const Value value = seen[i];
    if (seen.size() > kMaxHandleDepth) return {AnywhereGlobal()};
    const SmallVector<Value, 2> incoming = Incoming(value);
    seen.insert(incoming.begin(), incoming.end());
    if (!incoming.empty()) continue;
    if (const Value parent = Parent(value)) {
      seen.insert(parent);
    } else if (Operation* binder = IsView(value.getType()) && value.getDefiningOp() != nullptr
                                       ? BinderOf(value)
                                       : nullptr) {
      seen.insert(fifos_.EndOf(binder).global);
    } else {
      const auto argument = arguments_alias_ ? BlockArgument() : dyn_cast<BlockArgument>(value);
      places.push_back(Number({Space::kGlobal,
                               argument.getAsOpaquePointer(),
                               kEverything,
                               window,
                               {},
                               argument && IsDeclaredDistinct(argument)}));
    }
  }
  return places;
}

Places::Tile Places::WholeSpace(Value handle) const {
  const auto tile = dyn_cast<TileType>(handle.getType());
  return {{tile && tile->HoldsMxScales() ? Space::kUnspecified : SpaceOf(handle.getType()), nullptr,
           kEverything},
          false};
}

Places::Tile Places::Slots(const FifoEnd& end, Space space) const {
  const Direction direction = space == Space::kVec ? kToVector : kToCube;
  ReserveBufferOp reserved = end.reserved[direction];
  const std::optional<int64_t> base =
      reserved ? reserved.getBase() : ConstantOf(end.buffers[direction]);
  return {{space, nullptr,
           base ? Stripes{*base, reserved ? reserved.getSize() : end.slot_bytes * end.local_slots}
                : kEverything},
          false};
}

Places::Tiles Places::TilesOf(Value handle) {
  if (const auto known = tiles_.find(handle); known != tiles_.end()) return known->second;
  // A handle that a loop derives from itself finds this.
  tiles_[handle] = {WholeSpace(handle)};
  const llvm::SaveAndRestore deeper(depth_, depth_ + 1);
  const Tiles tiles = depth_ < kMaxHandleDepth ? FindTiles(handle) : Tiles{WholeSpace(handle)};
  if (tiles.size() <= kMaxAlternatives) tiles_[handle] = tiles;
  return tiles_[handle];
}

Places::Tiles Places::Allocated(Value handle, Value address, int64_t bytes) {
  std::optional<Periodic> addresses = address ? indices_.PeriodicOf(address) : std::nullopt;
  if (!addresses) return {WholeSpace(handle)};
  Tiles tiles;
  for (const auto [k, begin] : llvm::enumerate(addresses->values)) {
    if (begin < 0 || begin > kEverything.run) return {WholeSpace(handle)};
    tiles.push_back(
        {{WholeSpace(handle).place.space, nullptr, {begin, bytes}, nullptr, PhaseOf(*addresses, k)},
         true});
  }
  return tiles;
}

// A tassign moves a handle, and gives it a further name. It may be at any of its addresses.
Places::Tiles Places::Assigned(Value handle) {
  Value first = handle;
  while (auto assign = first.getDefiningOp<AssignOp>()) first = assign.getSource();
  auto alloc = first.getDefiningOp<AllocTileOp>();
  if (!alloc && !first.getDefiningOp<DeclareTileOp>()) return {WholeSpace(handle)};
  SmallVector<Value> names = {first}, addresses(alloc ? 1 : 0, alloc ? alloc.getAddr() : Value());
  for (size_t i = 0; i < names.size(); ++i) {
    for (Operation* user : names[i].getUsers()) {
      if (names.size() > kMaxAlternatives || isa<PopOp>(user) ||
          Instruction(user).Is(Family::kBind))
        return {WholeSpace(handle)};
      if (auto assign = dyn_cast<AssignOp>(user)) {
        names.push_back(assign);
        addresses.push_back(assign.getAddr());
      }
    }
  }
  Tiles tiles;
  for (const Value address : addresses) {
    for (Tile tile :
         Allocated(handle, address, LayoutOf(cast<TileType>(handle.getType()), arch_).bytes)) {
      tile.place.phase = {};
      if (!llvm::is_contained(tiles, tile)) tiles.push_back(tile);
    }
  }
  return tiles;
}

Places::Tiles Places::Popped(Operation* pop, Value handle) {
  const FifoEnd& end = fifos_.EndOf(pop);
  Tile slots = Slots(end, SpaceOf(handle.getType()));
  if (!turns_.contains(pop)) {
    // Pops take the slots in turn. That can be followed in a block with no pops nested in it.
    DenseMap<Block*, SmallVector<Operation*>> direct;
    DenseSet<Block*> around;
    for (const Instruction& use : end.uses) {
      if (!use.Is(Family::kFifoPop)) continue;
      direct[use.op()->getBlock()].push_back(use.op());
      for (Operation* outer = use.op()->getParentOp(); outer->getBlock() != nullptr;
           outer = outer->getParentOp())
        around.insert(outer->getBlock());
    }
    for (const auto& [block, pops] : direct) {
      for (const auto [turn, each] : llvm::enumerate(pops)) {
        const int count = std::min(end.local_slots, IndexAnalysis::kMaxPeriod);
        const bool followed = !around.contains(block) && count == end.local_slots;
        turns_[each] = followed ? Phase{block, count, static_cast<int>(turn), &end,
                                        static_cast<int>(pops.size())}
                                : Phase();
      }
    }
  }
  if (handle.getDefiningOp() == pop) slots.place.phase = turns_.lookup(pop);
  return {slots};
}

// A handle that comes through a select, a branch or a loop.
Places::Tiles Places::Passed(Value handle) {
  SmallVector<Value> turns;
  scf::ForOp loop;
  Operation* op = handle.getDefiningOp();
  if (std::optional<Periodic> condition = isa_and_nonnull<arith::SelectOp, scf::IfOp>(op)
                                              ? indices_.PeriodicOf(op->getOperand(0))
                                              : std::nullopt) {
    loop = condition->loop;
    for (const int64_t holds : condition->values)
      turns.push_back(Incoming(handle)[holds != 0 ? 0 : 1]);
  } else if (op == nullptr && isa<scf::ForOp>(handle.getParentBlock()->getParentOp())) {
    loop = cast<scf::ForOp>(handle.getParentBlock()->getParentOp());
    // The loop may rotate its handles.
    Value next = handle;
    do {
      const bool carried = isa<BlockArgument>(next) && next.getParentBlock() == loop.getBody() &&
                           turns.size() < IndexAnalysis::kMaxPeriod;
      if (!carried) {
        turns.clear();
        break;
      }
      turns.push_back(Incoming(next)[0]);
      next = Incoming(next)[1];
    } while (next != handle);
  }
  const bool in_turn = turns.size() > 1;
  // Going back one step would lead a loop's handle to itself.
  if (turns.empty())
    turns = op == nullptr ? Origins(handle, kMaxAlternatives + 1) : Incoming(handle);
  Tiles tiles;
  for (const auto [k, turn] : llvm::enumerate(turns)) {
    if (Origins(turn, 1).empty()) continue;
    for (Tile tile : TilesOf(turn)) {
      // What a loop carries had its phase in an earlier iteration.
      tile.place.phase =
          in_turn ? Phase{loop.getBody(), static_cast<int>(turns.size()), static_cast<int>(k)}
                  : Phase();
      if (!llvm::is_contained(tiles, tile)) tiles.push_back(tile);
    }
  }
  return turns.size() > kMaxAlternatives ? Tiles{WholeSpace(handle)} : tiles;
}

Places::Tiles Places::Narrowed(SubviewOp subview) {
  const TileType type = subview.getType();
  const TileLayout layout(StorageFormat(subview.getSource()), Bytes(ElementOf(type)), arch_);
  std::optional<Periodic> rows = indices_.PeriodicOf(subview.getOffsets()[0]),
                          cols = indices_.PeriodicOf(subview.getOffsets()[1]);
  const int64_t down = llvm::divideCeilSigned(type->rows, layout.box_rows),
                across = llvm::divideCeilSigned(type->cols, layout.box_cols);
  Stripes shape = layout.row_major
                      ? Stripes{0, across * layout.box_col_step, down, layout.box_row_step}
                      : Stripes{0, down * layout.box_row_step, across, layout.box_col_step};
  if (shape.run >= shape.pitch || shape.count == 1) shape = {0, shape.End()};
  const TileType whole = subview.getSource().getType();
  const auto within = [](const std::optional<Periodic>& offsets, int64_t most) {
    return offsets && llvm::all_of(offsets->values,
                                   [&](int64_t offset) { return offset >= 0 && offset <= most; });
  };
  Tiles tiles;
  for (Tile tile : TilesOf(subview.getSource())) {
    if (!tile.exact || !rows || !cols || (rows->loop && cols->loop) ||
        !within(rows, whole->rows - type->rows) || !within(cols, whole->cols - type->cols)) {
      tiles.push_back({tile.place, false});
      continue;
    }
    Periodic& varying = rows->loop ? *rows : *cols;
    for (size_t k = 0; k < varying.values.size(); ++k) {
      Tile part = tile;
      part.place.bytes = shape;
      part.place.bytes.begin =
          tile.place.bytes.begin + layout.Offset(rows->values[k % rows->values.size()],
                                                 cols->values[k % cols->values.size()]);
      if (tile.place.phase.scope == nullptr) part.place.phase = PhaseOf(varying, k);
      tiles.push_back(part);
    }
  }
  return tiles;
}

Places::Tiles Places::FindTiles(Value handle) {
  Operation* op = handle.getDefiningOp();
  if (isa_and_nonnull<AssignOp>(op) || llvm::any_of(handle.getUsers(), llvm::IsaPred<AssignOp>))
    return Assigned(handle);
  if (!Incoming(handle).empty()) return Passed(handle);
  const auto rebinds = [&](Operation* user) {
    return Instruction(user).Is(Family::kBind) && user->getOperand(1) == handle;
  };
  if (op == nullptr || llvm::any_of(handle.getUsers(), rebinds)) return {WholeSpace(handle)};
  if (auto alloc = dyn_cast<AllocTileOp>(op))
    return Allocated(handle, alloc.getAddr(), LayoutOf(alloc.getType(), arch_).bytes);
  if (auto subview = dyn_cast<SubviewOp>(op)) return Narrowed(subview);
  if (auto get = dyn_cast<MultiTileGetOp>(op)) {
    auto alloc = get.getSource().getDefiningOp<AllocMultiTileOp>();
    const int64_t bytes = LayoutOf(get.getType(), arch_).bytes, count = alloc.getType().getCount();
    Tiles whole = Allocated(handle, alloc.getAddr(), bytes * count);
    std::optional<Periodic> slots = indices_.PeriodicOf(get.getSlot());
    Tiles tiles;
    for (size_t k = 0; slots && whole.size() == 1 && whole[0].exact && k < slots->values.size();
         ++k) {
      const int64_t slot = std::clamp<int64_t>(slots->values[k], 0, count - 1);
      tiles.push_back({{whole[0].place.space,
                        nullptr,
                        {whole[0].place.bytes.begin + slot * bytes, bytes},
                        nullptr,
                        PhaseOf(*slots, k)},
                       true});
    }
    for (Tile& tile : whole) tile.exact = false;
    return tiles.empty() ? whole : tiles;
  }
  if (const Value parent = Parent(handle)) {
    Tiles tiles = TilesOf(parent);
    // Read in another shape, a window with gaps runs over them.
    for (Tile& tile : tiles)
      tile.place.bytes = {tile.place.bytes.begin, tile.place.bytes.End() - tile.place.bytes.begin};
    return tiles;
  }
  Operation* binder = isa<TileType>(handle.getType()) ? BinderOf(handle) : nullptr;
  return binder != nullptr ? Popped(binder, handle) : Tiles{WholeSpace(handle)};
}

// Windows of one view are apart if they are along any one dimension. With `loop`, the second is
// that of any later iteration.
bool Places::WindowsOverlap(Operation* earlier, Operation* later, scf::ForOp loop) {
  auto a = cast<PartitionOp>(earlier), b = cast<PartitionOp>(later);
  if (a.getSource() != b.getSource() || (loop && !loop.isDefinedOutsideOfLoop(a.getSource())))
    return true;
  for (size_t i = 0; i < a.getOffsets().size(); ++i) {
    const Affine &from = indices_.AffineOf(a.getOffsets()[i]),
                 &to = indices_.AffineOf(b.getOffsets()[i]);
    const std::optional<int64_t> a_size = ConstantOf(a.getSizes()[i]),
                                 b_size = ConstantOf(b.getSizes()[i]);
    if (from.terms != to.terms || !a_size || !b_size) continue;
    // How much the gap grows with each iteration.
    std::optional<int64_t> drift = 0;
    for (const auto& [value, factor] : from.terms) {
      if (!loop || loop.isDefinedOutsideOfLoop(value)) continue;
      const Affine& step = indices_.AffineOf(loop.getStep());
      drift = drift && value == loop.getInductionVar() && step.terms.empty()
                  ? std::optional(factor * step.constant)
                  : std::nullopt;
    }
    if (!drift) continue;
    const int64_t gap = to.constant - from.constant + *drift;
    if ((*drift >= 0 && gap >= *a_size) || (*drift <= 0 && -gap >= *b_size)) return false;
  }
  return true;
}

bool Places::Overlap(int earlier, int later, Block* block, int distance) {
  const Place &a = (*this)[earlier], &b = (*this)[later];
  if (a.space != b.space || !StripesOverlap(a.bytes, b.bytes)) return false;
  if (a.base != nullptr && b.base != nullptr && a.base != b.base && (a.distinct || b.distinct))
    return false;
  if (a.phase.scope != nullptr && a.phase.scope == b.phase.scope && a.phase.fifo == b.phase.fifo &&
      a.phase.modulus == b.phase.modulus) {
    // Going round an inner loop does not change the phase of an outer one.
    const int runs = a.phase.scope == block ? distance : 0;
    const int meeting = Meeting(a.phase, b.phase, std::min(runs, 1));
    if (meeting < 0 || meeting > runs) return false;
  }
  if (a.window == nullptr || b.window == nullptr) return true;
  const auto loop = distance > 0 ? dyn_cast<scf::ForOp>(block->getParentOp()) : nullptr;
  return (distance > 0 && !loop) || WindowsOverlap(a.window, b.window, loop);
}

}  // namespace tileweave::pto
