// Tiles, views and stack objects, and the grids of elements that they name.
#include "compiler/ir/constants.h"
#include "compiler/ir/room.h"
#include "compiler/ir/rules.h"
#include "compiler/sim/core.h"
#include "compiler/sim/decided.h"
#include "llvm/ADT/TypeSwitch.h"

namespace tileweave::pto {
namespace {

// Of one access to global memory, along either axis.
constexpr int64_t kMaxGridExtent = 1 << 24;

// Index arithmetic in a faulty kernel may overflow, and is then caught as an address out of bounds.
int64_t Advance(int64_t address, int64_t count, int64_t stride, int64_t width) {
  return static_cast<int64_t>(static_cast<uint64_t>(address) +
                              static_cast<uint64_t>(count) * stride * width);
}

// The offsets of the first `count` points of some dimensions, in row-major order.
std::vector<int64_t> Offsets(const ViewHandle& view, ArrayRef<size_t> dimensions, int64_t count,
                             SmallVector<int64_t, 5>& reach) {
  std::vector<int64_t> offsets(count);
  // The last dimension goes round within `inner` points, which need no division.
  const size_t last = dimensions.empty() ? 0 : dimensions.back();
  const int64_t inner = dimensions.empty() ? 1 : std::min(view.shape[last], count);
  const int64_t width = Bytes(view.element), stride = view.strides[last];
  if (!dimensions.empty()) reach[last] = inner;
  for (int64_t first = 0; first < count; first += inner) {
    int64_t start = 0, rest = first / inner;
    for (const size_t d : llvm::reverse(dimensions.drop_back(dimensions.empty() ? 0 : 1))) {
      reach[d] = std::max(reach[d], rest % view.shape[d] + 1);
      start = Advance(start, rest % view.shape[d], view.strides[d], width);
      rest /= view.shape[d];
    }
    for (int64_t i = first; i < std::min(first + inner, count); ++i)
      offsets[i] = Advance(start, i - first, stride, width);
  }
  return offsets;
}

}  // namespace

Grid TileHandle::Corner(int64_t rows, int64_t cols) const {
  Grid grid = {memory, ElementOf(type), std::vector<int64_t>(rows), std::vector<int64_t>(cols)};
  const auto fill = [](std::vector<int64_t>& offsets, int64_t start, int64_t box, int64_t box_step,
                       int64_t step) {
    for (int64_t first = 0; first < std::ssize(offsets); first += box, start += box_step) {
      const int64_t count = std::min(box, std::ssize(offsets) - first);
      for (int64_t i = 0; i < count; ++i) offsets[first + i] = start + i * step;
    }
  };
  fill(grid.rows, address, layout.box_rows, layout.box_row_step, layout.row_step);
  fill(grid.cols, 0, layout.box_cols, layout.box_col_step, layout.col_step);
  return grid;
}

bool SimCore::IsDecided(ValueRange causes) {
  if (machine_.has_data) return true;
  SmallVector<func::CallOp> calls;
  SmallVector<const void*> key = {op_};
  for (const Frame& frame : ArrayRef(frames_).drop_back()) {
    if (auto call = dyn_cast<func::CallOp>(*std::prev(frame.next)))
      key.push_back(calls.emplace_back(call).getOperation());
  }
  for (const Value cause : causes) key.push_back(cause.getAsOpaquePointer());
  const auto [verdict, added] = machine_.findings.verdicts.try_emplace(key, false);
  if (added) {
    verdict->second = DependsOnlyOnGiven(machine_, calls, op_,
                                         causes.empty() ? ValueRange(op_->getOperands()) : causes);
  }
  return verdict->second;
}

void SimCore::OutOfRange(std::string_view kind, const std::string& message, ValueRange causes) {
  if (IsDecided(causes))
    machine_.findings.Stop(kind, op_,
                           fmt::format("{}: {}", op_->getName().getStringRef(), message));
}

Memory* SimCore::LocalMemory(Space space) {
  Memory& memory = local_[static_cast<int>(space)];
  const bool scales = space == Space::kUnspecified || static_cast<int>(space) == kNumSpaces;
  if (memory.name.empty()) {
    memory.name = scales ? "scaling" : pto::Name(space);
    memory.limit = RoomAround(op_, Capacity(scales ? Space::kLeft : space, machine_.arch));
  }
  return &memory;
}

Memory* SimCore::MemoryFor(TileType type) {
  return LocalMemory(!type->HoldsMxScales() ? type->space
                     : type->IsRowMajor()   ? Space::kUnspecified
                                            : static_cast<Space>(kNumSpaces));
}

void SimCore::SetValid(TileHandle& tile, Value rows, Value cols) {
  for (const Axis axis : {Axis::kRows, Axis::kCols}) {
    const Value given = axis == Axis::kRows ? rows : cols;
    if (!given) continue;
    const int64_t valid = Integer(given), extent = Extent(tile.type, axis);
    if (valid < 0 || valid > extent)
      OutOfRange("out-of-bounds",
                 fmt::format("{} {} are to be valid, but that must be 0 to {}", valid,
                             pto::Name(axis), extent),
                 given);
    (axis == Axis::kRows ? tile.valid_rows : tile.valid_cols) =
        std::clamp<int64_t>(valid, 0, extent);
  }
}

TileHandle SimCore::NewTile(TileType type, Value valid_rows, Value valid_cols) {
  TileHandle tile = {type, LayoutOf(type, machine_.arch), MostValid(type, Axis::kRows),
                     MostValid(type, Axis::kCols)};
  SetValid(tile, valid_rows, valid_cols);
  return tile;
}

void SimCore::PlaceTile(TileHandle& tile, Memory* memory, int64_t address) {
  const int64_t alignment = Alignment(tile.type->space);
  const ValueRange causes = op_->getOperands().take_front(isa<AllocTileOp>(op_) ? 1 : 2);
  if (address % alignment != 0)
    OutOfRange("misaligned",
               fmt::format("the address is {}, but in {} it must be a multiple of {}", address,
                           memory->name, alignment),
               causes);
  if (address < 0 || address > memory->limit - tile.layout.bytes) {
    OutOfRange("out-of-bounds",
               fmt::format("{} bytes at address {} do not fit in {}, which has {}",
                           tile.layout.bytes, address, memory->name, memory->limit),
               causes);
    address = std::clamp<int64_t>(address, 0, memory->limit);
  }
  tile.memory = memory;
  tile.address = address;
}

void SimCore::MakeSubview(SubviewOp op) {
  const TileHandle whole = TileOf(op.getSource());
  TileHandle part = NewTile(op.getType(), op.getValidRow(), op.getValidCol());
  std::array<int64_t, 2> at = {};
  for (const Axis axis : {Axis::kRows, Axis::kCols}) {
    const Value start = op.getOffsets()[static_cast<int>(axis)],
                given = axis == Axis::kRows ? op.getValidRow() : op.getValidCol();
    const int64_t offset = Integer(start), extent = Extent(whole.type, axis);
    const int64_t valid = axis == Axis::kRows ? part.valid_rows : part.valid_cols,
                  box = axis == Axis::kRows ? whole.layout.box_rows : whole.layout.box_cols;
    if (offset < 0 || offset > extent - valid)
      OutOfRange("out-of-bounds",
                 fmt::format("{} {} from {} on are not within the source's {}", valid,
                             pto::Name(axis), offset, extent),
                 {start, given && offset >= 0 ? given : start});
    if (offset % box != 0)
      OutOfRange("misaligned",
                 fmt::format("the window starts after {} {}, but a box has {}", offset,
                             pto::Name(axis), box),
                 start);
    at[static_cast<int>(axis)] = std::clamp<int64_t>(offset, 0, extent - valid) / box * box;
  }
  part.layout = whole.layout;
  part.memory = whole.memory;
  part.address = whole.address + whole.layout.Offset(at[0], at[1]);
  values_[op] = Datum::Holding(part);
}

void SimCore::MakeWindow(PartitionOp op) {
  ViewHandle view = ViewOf(op.getSource());
  Expect(view.shape.size() == op.getOffsets().size(), op,
         "its source has other extents than its type shows");
  for (size_t i = 0; i < view.shape.size(); ++i) {
    const int64_t offset = Integer(op.getOffsets()[i]), size = Integer(op.getSizes()[i]);
    if (size < 0)
      OutOfRange("out-of-bounds", fmt::format("an extent is {}, but cannot be negative", size),
                 op.getSizes()[i]);
    view.address = Advance(view.address, offset, view.strides[i], Bytes(view.element));
    view.room[i] = offset < 0 || view.room[i] < 0 ? -1 : view.room[i] - offset;
    view.shape[i] = std::max<int64_t>(size, 0);
  }
  values_[op] = Datum::Holding(view);
}

Grid SimCore::TileGrid(Value value, int64_t rows, int64_t cols) {
  const TileHandle& tile = TileOf(value);
  if (tile.memory == nullptr)
    machine_.findings.Stop(
        "uninitialized", op_,
        fmt::format("{} is used before anything gives it an address", Mention(value)));
  if (rows < 0) std::tie(rows, cols) = std::pair(tile.valid_rows, tile.valid_cols);
  if (rows > 0 && cols > 0 && (rows > tile.type->rows || cols > tile.type->cols)) {
    OutOfRange("out-of-bounds",
               fmt::format("it needs {}x{} elements of {}, which has {}x{}", rows, cols,
                           Mention(value), tile.type->rows, tile.type->cols));
  }
  Grid grid = tile.Corner(std::min(rows, tile.type->rows), std::min(cols, tile.type->cols));
  grid.handle = value;
  return grid;
}

Grid SimCore::StorageGrid(Value value, Element element) {
  const TileHandle& tile = TileOf(value);
  const int64_t bytes =
      tile.layout.Offset(tile.type->rows - 1, tile.type->cols - 1) + Bytes(ElementOf(tile.type));
  Grid grid =
      Grid::Dense(TileGrid(value, 0, 0).memory, tile.address, element, 1, bytes / Bytes(element));
  grid.handle = value;
  return grid;
}

Grid SimCore::GlobalGrid(int64_t address, Element element) {
  // A small negative offset still belongs to its argument.
  const uint64_t rounded = static_cast<uint64_t>(address) + (int64_t{1} << (kArgumentShift - 1));
  const std::pair<int64_t, int64_t> key = {
      (rounded >> kRankShift) - 1,
      (rounded >> kArgumentShift & ((1 << (kRankShift - kArgumentShift)) - 1)) - 1};
  if (!machine_.global.contains(key)) {
    OutOfRange("out-of-bounds", fmt::format("the address {:#x} is in no argument of any rank",
                                            static_cast<uint64_t>(address)));
    machine_.global[key].name = "global memory";
  }
  const int64_t offset = static_cast<int64_t>(rounded & ((int64_t{1} << kArgumentShift) - 1)) -
                         (int64_t{1} << (kArgumentShift - 1));
  if (offset % Bytes(element) != 0)
    OutOfRange("misaligned", fmt::format("elements of {} bytes cannot start at byte {} of {}",
                                         Bytes(element), offset, machine_.global[key].name));
  return Grid::Dense(&machine_.global[key], offset, element, 1, 1);
}

Grid SimCore::ViewGrid(Value value) { return ViewGrid(value, ViewOf(value), INT64_MAX, INT64_MAX); }

Grid SimCore::ViewGrid(Value value, const ViewHandle& view, int64_t rows, int64_t cols) {
  const size_t rank = view.shape.size();
  SmallVector<size_t, 5> down = llvm::to_vector<5>(llvm::seq(rank - 1)), across = {rank - 1};
  // Boxes of 16 rows, one column of them after another.
  if (view.layout == "nz" && rank >= 4)
    std::tie(down, across) = std::pair(SmallVector<size_t, 5>{rank - 3, rank - 2},
                                       SmallVector<size_t, 5>{rank - 4, rank - 1});
  const auto count = [&](ArrayRef<size_t> dimensions) {
    return ElementCount(llvm::map_to_vector(dimensions, [&](size_t d) { return view.shape[d]; }));
  };
  rows = std::min(rows, count(down));
  cols = std::min(cols, count(across));
  if (rows == 0 || cols == 0) return {LocalMemory(Space::kVec), view.element, {}, {}, value};
  Expect(rows <= kMaxGridExtent && cols <= kMaxGridExtent, op_,
         "it moves {}x{} elements, but at most {} along either axis can be simulated", rows, cols,
         kMaxGridExtent);
  Grid grid = GlobalGrid(view.address, view.element);
  const int64_t start = grid.rows[0];
  SmallVector<int64_t, 5> reach(rank);
  grid.rows = Offsets(view, down, rows, reach);
  grid.cols = Offsets(view, across, cols, reach);
  grid.handle = value;
  for (int64_t& row : grid.rows) row = Advance(row, start, 1, 1);
  for (size_t d = 0; d < rank; ++d) {
    if (reach[d] <= view.room[d] || reach[d] == 0) continue;
    OutOfRange("out-of-bounds",
               fmt::format("along dimension {}, {} {}", d, Mention(value),
                           view.room[d] < 0
                               ? "starts outside its tensor"
                               : fmt::format("needs {} elements, but its tensor has only {} more",
                                             reach[d], view.room[d])),
               CausesOfReach(op_, value, d, view.room[d] <= 0));
  }
  return grid;
}

void SimCore::AccessStack(Operation* op) {
  const bool stores = op->getNumResults() == 0;
  const Type type = op->getOperand(0).getType();
  SmallVector<int64_t, 2> path;
  if (isa<StructType>(type))
    llvm::append_range(path, op->getAttrOfType<mlir::DenseI64ArrayAttr>("path").asArrayRef());
  for (const Value index : op->getOperands().drop_front().drop_back(stores ? 1 : 0)) {
    const auto array = dyn_cast<LocalArrayType>(type);
    const int64_t extent =
        array ? array.getShape()[path.size()] : cast<EventIdsType>(type).getSize();
    path.push_back(Integer(index));
    if (path.back() < 0 || path.back() >= extent)
      OutOfRange("out-of-bounds",
                 fmt::format("the index is {}, but must be 0 to {}", path.back(), extent - 1),
                 index);
  }
  Datum::Stack& stack = Object<Datum::Stack>(op->getOperand(0));
  if (stores) {
    stack[path] = (*this)[op->getOperands().back()];
  } else if (const auto found = stack.find(path); found != stack.end()) {
    values_[op->getResult(0)] = found->second;
  } else {
    const bool matters = !isa<EventIdsType>(type) && IsDecided();
    values_[op->getResult(0)] = {.tag = matters ? machine_.findings.TagFor(op, op->getOperand(0))
                                                : kDefined};
  }
}

bool SimCore::MakeHandle(Operation* any) {
  bool handled = true;
  const auto give = [&](auto object) {
    values_[any->getResult(0)] = Datum::Holding(std::move(object));
  };
  const auto allocate = [&](auto alloc, TileType type, int64_t slot) {
    TileHandle tile = NewTile(type, alloc.getValidRow(), alloc.getValidCol());
    PlaceTile(tile, MemoryFor(type), Advance(Integer(alloc.getAddr()), slot, tile.layout.bytes, 1));
    give(tile);
  };
  llvm::TypeSwitch<Operation*>(any)
      .Case([&](AllocTileOp op) { allocate(op, op.getType(), 0); })
      .Case([&](PartitionOp op) { MakeWindow(op); })
      .Case([&](SubviewOp op) { MakeSubview(op); })
      .Case([&](MultiTileGetOp op) {
        const int64_t slot = Integer(op.getSlot()), count = op.getSource().getType().getCount();
        if (slot < 0 || slot >= count)
          OutOfRange("out-of-bounds",
                     fmt::format("the slot is {}, but must be 0 to {}", slot, count - 1),
                     op.getSlot());
        allocate(op.getSource().getDefiningOp<AllocMultiTileOp>(), op.getType(),
                 llvm::mod(slot, count));
      })
      .Case<ReshapeOp, BitcastOp>([&](auto op) {
        const TileHandle from = TileOf(op.getSource());
        TileHandle to = NewTile(op.getType());
        if (to.type->valid_rows == kDynamic && to.type->rows == from.type->rows)
          to.valid_rows = from.valid_rows;
        if (to.type->valid_cols == kDynamic && to.type->cols == from.type->cols)
          to.valid_cols = from.valid_cols;
        std::tie(to.memory, to.address) = std::pair(from.memory, from.address);
        give(to);
      })
      .Case([&](AssignOp op) {
        PlaceTile(TileOf(op.getSource()), MemoryFor(op.getType()), Integer(op.getAddr()));
        const Datum same = (*this)[op.getSource()];
        values_[op] = same;
      })
      .Case([&](DeclareTileOp op) { give(NewTile(op.getType())); })
      .Case([&](SetValidShapeOp op) {
        SetValid(TileOf(op.getSource()), op.getValidRow(), op.getValidCol());
      })
      .Case<GetValidShapeOp, ValidRowsOp, ValidColsOp>([&](Operation* op) {
        const TileHandle tile = TileOf(op->getOperand(0));
        values_[op->getResults().back()] = {tile.valid_cols};
        if (!isa<ValidColsOp>(op)) Return(tile.valid_rows);
      })
      .Case([&](TileAddressOp op) { Return(TileOf(op.getSource()).address); })
      .Case([&](AddPtrOp op) {
        Return(Advance(Integer(op.getSource()), Integer(op.getOffset()), 1,
                       Bytes(ElementOf(op.getType()))));
      })
      .Case<PtrToIntOp, IntToPtrOp, CastPtrOp>([&](auto op) {
        Return(IsScalar(op.getType()) ? Wrap(Integer(op.getSource()), op.getType())
                                      : Integer(op.getSource()));
      })
      .Case([&](MakeViewOp op) {
        ViewHandle view = {Integer(op.getSource()), ElementOf(op.getType())};
        for (const auto [extent, stride] : llvm::zip(op.getShape(), op.getStrides())) {
          if (Integer(extent) < 0)
            OutOfRange("out-of-bounds",
                       fmt::format("an extent is {}, but cannot be negative", Integer(extent)),
                       extent);
          view.shape.push_back(std::max<int64_t>(Integer(extent), 0));
          view.strides.push_back(Integer(stride));
        }
        view.room = view.shape;
        if (op.getLayoutAttr()) view.layout = op.getLayoutAttr().text();
        if (isa<BlockArgument>(op.getSource()))
          machine_.tensor_shapes.try_emplace(view.address, view.shape);
        give(view);
      })
      .Case<ViewDimOp, ViewStrideOp>([&](auto op) {
        const ViewHandle view = ViewOf(op.getSource());
        const int64_t dim = Integer(op.getDim()), rank = std::ssize(view.shape);
        if (dim < 0 || dim >= rank)
          OutOfRange("out-of-bounds",
                     fmt::format("the dimension is {}, but must be 0 to {}", dim, rank - 1),
                     op.getDim());
        Return((isa<ViewDimOp>(any) ? view.shape : view.strides)[llvm::mod(dim, rank)]);
      })
      .Case<DeclareGlobalOp, AllocMultiTileOp>([&](Operation*) { Return(0); })
      .Case<DeclareArrayOp, DeclareStructOp, DeclareEventIdsOp>(
          [&](Operation*) { give(Datum::Stack()); })
      .Case<ArrayGetOp, ArraySetOp, StructGetOp, StructSetOp, EventIdGetOp, EventIdSetOp>(
          [&](Operation* op) { AccessStack(op); })
      .Case<ReserveBufferOp, ImportBufferOp>([&](Operation* op) {
        Return(machine_.fifos.Reservation(op->getResult(0)).getBase().value_or(0));
      })
      .Default([&](Operation*) { handled = false; });
  return handled;
}

}  // namespace tileweave::pto
