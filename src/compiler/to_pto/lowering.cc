#include "compiler/to_pto/lowering.h"

#include "compiler/to_pto/rearrange.h"
#include "llvm/ADT/TypeSwitch.h"

namespace tileweave::to_pto {
namespace {

// In the context, the ranks' windows follow so many words.
constexpr int64_t kFirstWindow = 4;

Element ElementInVec(Value tile) {
  return tile::ElementType(tile).isInteger(1) ? Element::kI32 : tile::ElementOf(tile);
}

}  // namespace

Lowering::Lowering(VectorUnit& unit, SplitHints& hints)
    : unit_(unit),
      hints_(hints),
      placement_(unit.function()),
      written_(tile::WrittenMemories(unit.function())) {}

void Lowering::Run() {
  FuncOp function = unit_.function();
  hints_.is_halved = !unit_.roomy() && CanHalve(function, placement_);
  unit_.MoveBefore(&function.front().front());
  if (hints_.is_halved) half_ = unit_.Identity("get_subblock_idx");
  for (BlockArgument argument : function.front().getArguments()) {
    if (isa<tile::MemoryType>(argument.getType()))
      argument.setType(unit_.PointerTo(tile::ElementOf(argument)));
  }
  if (function->removeAttr(tile::kCollectiveAttr))
    context_ = function.front().addArgument(unit_.PointerTo(Element::kI64),
                                            Named("context", function.getLoc()));
  LowerBlock(function.front());
}

Shape Lowering::ShapeInVec(Value tile) {
  const Shape shape = tile::ShapeOf(tile);
  if (!half_ || shape.most_rows == 1) return shape;
  const int64_t most = Padded(shape.most_rows) / 2;
  return {(unit_(shape.rows) - unit_(half_) * most).Max(0).Min(most), shape.cols, most,
          shape.most_cols};
}

Window Lowering::WindowOf(Value window, const Shape& shape) {
  auto op = window.getDefiningOp<tile::WindowOp>();
  const Value memory = tile::MemoryOf(window);
  const Element element = tile::ElementOf(window);
  Value pointer = scratch_.contains(memory) ? scratch_[memory] : memory;
  if (pto::ElementOf(pointer.getType()) != element) {
    pointer = unit_.Op("pto.castptr", pointer, unit_.PointerTo(element));
    pointer.getDefiningOp()->setLoc(Named(SourceName(memory), unit_.location()));
  }
  Num offset = unit_(op.getOffset());
  if (auto peer = op->getOperand(0).getDefiningOp<tile::PeerOp>()) {
    const auto start = [&](Value rank) {
      return transfers_.Get({context_, unit_(rank) + kFirstWindow, {}, {}, {}}, false);
    };
    const Num near = start(peer.getOwn());
    offset = offset + (start(peer.getOther()) - near).With("", "floordivsi", Bytes(element));
  }
  return {pointer, offset, shape, unit_(op.getRowStride()), unit_(op.getColStride())};
}

Window Lowering::WindowOf(Value window) {
  auto op = window.getDefiningOp<tile::WindowOp>();
  const auto most = [](Value extent) { return tile::KnownInteger(extent).value_or(INT32_MAX); };
  return WindowOf(window, {op.getRows(), op.getCols(), most(op.getRows()), most(op.getCols())});
}

Window Lowering::WindowInVec(Value window, Value tile) {
  Window part = WindowOf(window, ShapeInVec(tile));
  if (half_ && part.shape.most_rows > 1)
    part.offset = part.offset + part.row_stride * half_ * part.shape.most_rows;
  return part;
}

// A buffer of a ring, which each trip of the innermost loop moves on by one.
Value Lowering::NextSlot(tile::LoadOp load, int64_t slots, TileType type, const Shape& shape) {
  Operation* outer = load;
  while (outer != nullptr && !tile::IsLoop(outer)) outer = outer->getParentOp();
  auto loop = dyn_cast_or_null<scf::ForOp>(outer);
  const StringRef name = SourceName(load);
  if (slots == 1 || !loop) return unit_.Allocate(type, shape);
  const bool is_static = type->HasStaticValid();
  const Value ring = OpBuilder(loop).create<pto::AllocMultiTileOp>(
      Named(name.empty() ? "" : name.str() + "_ring", load.getLoc()),
      pto::MultiTileType::get(type.getContext(), type, slots), Value(),
      is_static ? Value() : unit_.Index(type->rows), is_static ? Value() : unit_.Index(type->cols));
  const Num trip = (unit_(loop.getInductionVar()) - loop.getLowerBound()) / loop.getStep();
  return unit_.WithShape(unit_.Op("pto.multi_tile_get", {ring, trip % slots}, type), shape.rows,
                         shape.cols);
}

void Lowering::LowerBlock(Block& block) {
  for (Operation* op : llvm::to_vector(llvm::make_pointer_range(block))) {
    unit_.MoveBefore(op);
    if (tile::IsControl(op)) {
      LowerControl(op);
    } else if (isa<scf::YieldOp>(op)) {
      LowerYield(op);
    } else if (llvm::any_of(op->getResults(), tile::IsTile)) {
      LowerProducer(op);
    } else if (isa<tile::TileDialect>(op->getDialect())) {
      LowerOther(op);
    }
  }
}

// Each variable has one buffer, which is found by the op's result.
void Lowering::LowerControl(Operation* op) {
  for (const tile::Variable& variable : tile::Variable::TilesOf(op)) {
    const Value start = variable.start(), like = start ? start : tile::SizedOf(variable.result());
    if (placement_.IsSum(variable)) {
      const Value sums = !start                     ? Value()
                         : Placement::IsZero(start) ? ZeroSums(start)
                                                    : sums_[start];
      sums_[variable.result()] = sums;
    } else if (like) {
      // The arms of a branch may decide the extents too.
      Shape shape = tile::ShapeOf(like);
      const bool is_open = shape.rows.getDefiningOp() == op || shape.cols.getDefiningOp() == op;
      if (!is_open) shape = ShapeInVec(like);
      const TileType type = unit_.TypeFor(Space::kVec, ElementInVec(like), shape.Flat());
      const Value buffer = unit_.Allocate(
          type, is_open ? Shape{unit_.Index(type->rows), unit_.Index(type->cols)} : shape.Flat());
      if (is_open) open_.insert(buffer);
      if (start) unit_.Assign(vecs_[start], buffer);
      vecs_[variable.result()] = {buffer, shape};
    }
  }
  op->removeAttr(tile::kIndependentAttr);
  for (Region& region : op->getRegions()) {
    if (!region.empty()) LowerBlock(region.front());
  }
}

// All variables read their sources before any changes.
void Lowering::LowerYield(Operation* op) {
  SmallVector<std::pair<Vec, Value>> moves;
  for (const tile::Variable& variable : tile::Variable::TilesOf(op->getParentOp())) {
    const Value end = op->getOperand(variable.index);
    if (sums_.contains(variable.result())) sums_[variable.result()] = sums_.lookup(end);
    if (vecs_.contains(variable.result()))
      moves.emplace_back(vecs_[end], vecs_[variable.result()].buffer);
  }
  llvm::erase_if(moves, [](const auto& move) { return move.first.buffer == move.second; });
  for (auto& [source, target] : moves) {
    if (llvm::is_contained(llvm::make_second_range(moves), source.buffer))
      source.buffer = unit_.Moved(source.buffer, TypeOf(source.buffer), source.shape.Flat());
  }
  for (const auto& [source, target] : moves) {
    const Shape flat = source.shape.Flat();
    unit_.Assign(source,
                 open_.contains(target) ? unit_.WithShape(target, flat.rows, flat.cols) : target);
  }
}

// A tile goes to all the spaces that its uses need, where it is made.
void Lowering::LowerProducer(Operation* op) {
  const Value tile = op->getResult(0);
  if (auto addition = placement_.AddsInPlace(op)) {
    const bool adds = !Placement::IsZero(addition->previous);
    const Value sums = adds ? sums_[addition->previous] : NewSums(tile);
    Multiply(addition->product, sums, adds);
    sums_[tile] = sums;
  } else if (auto product = dyn_cast<tile::MatmulOp>(op)) {
    const auto later = placement_.AddsInPlace(*op->user_begin());
    if (later && later->product == product) return;
    sums_[tile] = NewSums(tile);
    Multiply(product, sums_[tile], false);
  } else if (placement_.IsSum(tile)) {
    sums_[tile] = sums_.lookup(tile::Variable::Holding(op->getOperand(2)).result());
  }
  if (placement_.InVec(tile)) {
    const Vec vec = sums_.contains(tile) ? SumsInVec(tile) : Compute(op);
    vecs_[tile] = vec;
  }
  if (placement_.InMat(tile)) mats_[tile] = FactorInMat(tile);
  for (const Value buffer : {vecs_.lookup(tile).buffer, mats_.lookup(tile), sums_.lookup(tile)}) {
    if (buffer && SourceName(buffer).empty())
      buffer.getDefiningOp()->setLoc(Named(SourceName(tile), buffer.getLoc()));
  }
}

Vec Lowering::Compute(Operation* any) {
  const Value tile = any->getResult(0);
  const Shape shape = ShapeInVec(tile);
  const Vec x = any->getNumOperands() > 2 ? vecs_.lookup(any->getOperand(2)) : Vec();
  return llvm::TypeSwitch<Operation*, Vec>(any)
      .Case([&](tile::MapOp op) -> Vec {
        const auto inputs = llvm::map_to_vector(op.getInputs(), [&](Value input) {
          const Vec vec = vecs_.lookup(input);
          return Lanes{vec, masks_.contains(input) ? masks_[input] : unit_.IsSet(vec)};
        });
        const Lanes result = RunBody(unit_, op.getBody().front(), inputs, shape);
        if (!result.mask) return result.vec;
        masks_[tile] = result.mask;
        if (llvm::all_of(op->getUsers(), llvm::IsaPred<tile::MapOp>)) return {};
        return result.mask(unit_.Integer(1), unit_.Integer(0), shape);
      })
      .Case([&](tile::LoadOp op) {
        return transfers_.Load(WindowInVec(op.getWindow(), tile),
                               [&](TileType type, const Shape& own) {
                                 return NextSlot(op, op.getSlots().value_or(1), type, own);
                               });
      })
      .Case([&](tile::GatherOp op) {
        Window table = WindowOf(op.getSource());
        table.shape.most_cols = shape.most_cols;
        return transfers_.Gather(table, vecs_[op.getIndices()], shape);
      })
      .Case([&](tile::ReduceOp op) {
        const StringRef name = ReductionOf(op.getBody().front());
        const auto axis = static_cast<int64_t>(op.getAxis());
        return x.shape.IsColumn()
                   ? unit_.Reduce(name, x.Flipped(), 1 - axis, op.getIdentity()).Flipped()
                   : unit_.Reduce(name, x, axis, op.getIdentity());
      })
      .Case([&](tile::SizedOp op) -> Vec {
        return {vecs_[tile::Variable::Holding(op.getSource()).result()].buffer, shape};
      })
      .Case([&](tile::IndexOp) { return unit_.Numbers(shape, 1); })
      .Case([&](tile::ConvertOp) { return unit_.Convert(x, tile::ElementOf(tile), shape); })
      .Case([&](tile::BitcastOp) { return unit_.Bitcast(x, tile::ElementOf(tile)); })
      .Case([&](tile::TransposeOp) { return unit_.Transpose(x); })
      .Case([&](tile::SliceOp op) {
        return Slice(unit_, x, {op.getRow(), op.getCol()}, {op.getRowStep(), op.getColStep()},
                     shape);
      })
      .Case([&](tile::ReshapeOp) { return Reshape(unit_, x, shape); })
      .Case([&](tile::ConcatOp op) {
        return Concat(unit_, x, vecs_[op.getSecond()], op.getAxis(), shape);
      })
      .Case([&](tile::TakeOp op) { return Take(unit_, x, vecs_[op.getIndices()], shape); })
      .Case([&](tile::ScanOp op) { return Scan(unit_, x, op.getBody().front()); })
      .Case([&](tile::SortOp) { return Sort(unit_, x); });
}

void Lowering::LowerStore(tile::StoreOp op) {
  if (const Value sum = placement_.StoredSum(op)) {
    unit_.Emit("tstore",
               {sums_[sum], transfers_.View(WindowOf(op.getWindow(), tile::ShapeOf(sum)))});
  } else {
    transfers_.Store(vecs_[op.getValue()], WindowInVec(op.getWindow(), op.getValue()));
  }
}

// Each format has one conversion, and "%.0d" prints nothing of a zero.
void Lowering::LowerPrint(tile::PrintOp op) {
  OpBuilder& builder = unit_.builder();
  const std::pair<StringRef, Attribute> continues = {pto::kContinuesAttr, builder.getUnitAttr()};
  for (const auto [index, text] :
       llvm::enumerate(op.getTexts().getAsValueRange<mlir::StringAttr>())) {
    const bool is_last = index == op.getValues().size();
    const Value given = is_last ? Value() : op.getValues()[index];
    const bool is_number = given && !tile::IsTile(given);
    Num number = unit_(is_number ? given : unit_.Integer(0).buffer);
    if (number.getType().isInteger(1)) number = number.As("extui", builder.getI32Type());
    std::string format;
    for (const char c : text) format.append(c == '%' ? 2 : 1, c);
    format += !is_number                   ? "%.0d"
              : number.IsReal()            ? "%g"
              : number.getType().isIndex() ? "%lld"
                                           : "%d";
    if (is_last) format += '\n';
    unit_.Make("pto.print", number, {},
               {{"format", builder.getStringAttr(format)},
                {continues.first, is_last ? nullptr : continues.second}});
    if (given && !is_number)
      unit_.Emit("tprint", unit_.AsMatrix(vecs_[given]), {}, {}, {}, continues);
  }
}

void Lowering::LowerOther(Operation* any) {
  const auto give = [&](Value value) { any->replaceAllUsesWith(ValueRange{value}); };
  const auto scatter = [&](Value tile, Value window, Value indices, StringRef combine) {
    Window table = indices ? WindowOf(window) : WindowOf(window, tile::ShapeOf(tile));
    table.shape.most_cols = tile::ShapeOf(tile).most_cols;
    const Vec at = indices ? vecs_[indices] : Vec();
    transfers_.Scatter(vecs_[tile], table, indices ? &at : nullptr, combine);
  };
  Operation* before = any->getPrevNode();
  llvm::TypeSwitch<Operation*>(any)
      .Case([&](tile::StoreOp op) { LowerStore(op); })
      .Case(
          [&](tile::ScatterOp op) { scatter(op.getValue(), op.getWindow(), op.getIndices(), ""); })
      .Case([&](tile::AtomicOp op) {
        scatter(op.getValue(), op.getWindow(), op.getIndices(), op.getMaximum() ? "max" : "add");
      })
      .Case([&](tile::PutOp op) {
        const Window from = WindowOf(op.getSource());
        transfers_.Put(from, WindowOf(op.getWindow()));
      })
      .Case([&](tile::SetOp op) {
        transfers_.Set(op.getValue(), WindowOf(op.getWindow(), unit_.Single()));
      })
      .Case([&](tile::GetOp op) {
        give(transfers_.Get(WindowOf(op.getWindow()),
                            written_.contains(tile::MemoryOf(op.getWindow()))));
      })
      .Case([&](tile::ItemOp op) { give(unit_.Item(vecs_[op.getSource()], unit_.Index(0))); })
      .Case([&](tile::ScratchOp op) {
        scratch_[op] = unit_.Workspace("scratch", llvm::alignTo(op.getBytes(), 512));
      })
      .Case([&](tile::NotifyOp op) {
        Operation* notify = unit_.Emit(
            "comm.tnotify", {transfers_.View(WindowOf(op.getSignal())), unit_.Integer(1).buffer},
            {{"notifyOp", "atomic_add"}});
        if (op.getAnnounces()) hints_.announcements[notify] = hints_.last_writes;
      })
      .Case([&](tile::WaitOp op) {
        unit_.Emit("comm.twait", {transfers_.View(WindowOf(op.getSignal())), op.getCount()},
                   {{"cmp", "ge"}});
      })
      .Case([&](tile::BlockIndexOp) { give(unit_.Identity("get_block_idx")); })
      .Case([&](tile::BlockCountOp) { give(unit_.Identity("get_block_num")); })
      .Case([&](tile::CheckOp op) { unit_.Check(op.getHolds(), op.getMessage()); })
      .Case([&](tile::PrintOp op) { LowerPrint(op); });
  if (!tile::WrittenWindow(any)) return;
  hints_.last_writes.clear();
  for (Operation* made = any->getPrevNode(); made != before; made = made->getPrevNode()) {
    made->walk([&](Operation* op) {
      if (isa<pto::PtoDialect>(op->getDialect()) && WritesGlobal(op))
        hints_.last_writes.push_back(op);
    });
  }
}

}  // namespace tileweave::to_pto
