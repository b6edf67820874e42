// Where tiles lie, and the ops that are no formulas.
#include "compiler/cpu/lowering.h"
#include "compiler/tile/rewrites.h"
#include "llvm/ADT/TypeSwitch.h"

namespace tileweave::cpu {
namespace {

using internal::BlockFrame;

constexpr int64_t kRowsAhead = 2, kCacheLine = 64;

Matrix Reshaped(Matrix matrix, const Shape& shape) { return matrix.shape = shape, matrix; }

bool IsRemote(Value window) {
  return window.getDefiningOp()->getOperand(0).getDefiningOp<PeerOp>() != nullptr;
}

bool NeedsDenseRows(Value tile) {
  return llvm::any_of(tile.getUses(), [&](mlir::OpOperand& use) {
    Operation* user = use.getOwner();
    return isa<MapOp>(user)
               ? Streams(use) || ShapeOf(tile).most_cols > 1
               : isa<ConvertOp>(user) || (Streams(use) && (IsFormula(user) || isa<ReduceOp>(user)));
  });
}

// Whether all that it needs, but the other's result, is known there.
bool CanRunAt(Operation* op, Operation* earlier) {
  const auto is_known = [&](Value value) {
    Operation* maker = value.getDefiningOp();
    return maker == nullptr || maker->getBlock() != op->getBlock() ||
           !earlier->isBeforeInBlock(maker);
  };
  return llvm::all_of(op->getOperands(), is_known) &&
         llvm::all_of(Descendants(op), [&](Operation* inner) {
           return llvm::all_of(inner->getOperands(), is_known);
         });
}

}  // namespace

int64_t Lowering::Run() {
  LowerBlock(code_.function()->getRegion(0).front());
  EraseTileOps(code_.function());
  return code_.tile_bytes();
}

Matrix Lowering::WindowOf(Value window) {
  const mlir::OperandRange given = window.getDefiningOp()->getOperands();
  const Element element = ElementOf(window);
  Value memory =
      scratch_.contains(MemoryOf(window)) ? scratch_[MemoryOf(window)] : MemoryOf(window);
  if (auto peer = given[0].getDefiningOp<PeerOp>())
    memory =
        code_.Offset(memory, Element::kU8,
                     (code_(peer->getOperand(2)) - peer->getOperand(1)) << internal::kHopShift);
  return {code_.Offset(memory, element, given[1]),
          element,
          {given[2], given[3], INT32_MAX, INT32_MAX},
          given[4],
          given[5]};
}

Matrix Lowering::WindowFor(Value window, Value tile) {
  return Reshaped(WindowOf(window), ShapeOf(tile));
}

Matrix Lowering::InMemory(Value tile) {
  if (matrices_.contains(tile)) return matrices_[tile];
  const Matrix matrix = code_.Allocate(ElementOf(tile), ShapeOf(tile));
  Write(tile, matrix);
  return matrix;
}

// At best that of the variable that it becomes, or else that of a tile that it is made from.
Matrix Lowering::PlaceFor(Value tile) {
  SmallVector<Value> candidates;
  for (mlir::OpOperand& use : tile.getUses()) {
    const Variable variable = Variable::Taking(use);
    if (variable && variable.op == tile.getParentRegion()->getParentOp() && variable.argument() &&
        SizedOf(variable.argument()))
      candidates.push_back(SizedOf(variable.argument()));
  }
  if (IsFormula(tile.getDefiningOp())) llvm::append_range(candidates, Leaves(tile));
  for (const Value other : candidates) {
    if (other.getType() == tile.getType() && matrices_.contains(other) &&
        plan_.TakeOver(other, tile.getDefiningOp()))
      return Reshaped(matrices_[other], ShapeOf(tile));
  }
  return code_.Allocate(ElementOf(tile), ShapeOf(tile));
}

void Lowering::LowerBlock(Block& block) {
  for (Operation* op : llvm::to_vector(llvm::make_pointer_range(block))) {
    code_.MoveBefore(op);
    if (IsControl(op)) {
      IsLoop(op) ? LowerLoop(op) : LowerBranch(op);
    } else if (llvm::none_of(op->getResults(), IsTile)) {
      LowerOther(op);
    } else if (const Value tile = op->getResult(0);
               isa<LoadOp, SliceOp, TransposeOp>(op) && !IsFormula(op)) {
      const Matrix view = LowerView(op),
                   own = plan_.IsDeferred(tile) && (view.IsDense() || !NeedsDenseRows(tile))
                             ? view
                             : code_.Allocate(view.element, view.shape);
      if (isa<LoadOp>(op) && IsRemote(op->getOperand(2))) {
        code_.Call(offsetof(BlockFrame, copy), code_.Describe({view, own}));
      } else if (own.data != view.data) {
        Copy(view, own);
      }
      matrices_[tile] = own;
    } else if (!plan_.IsDeferred(tile) && !matrices_.contains(tile)) {
      const Matrix matrix = LowerProducer(op);
      matrices_[tile] = matrix;
    }
  }
}

// Each variable has one place, which is found by the op's result.
void Lowering::LowerLoop(Operation* op) {
  const std::vector<Variable> variables = Variable::TilesOf(op);
  for (const Variable& variable : variables) {
    const Value start = variable.start();
    const bool stays = plan_.TakeOver(start, op);
    const Matrix place =
        stays ? matrices_.lookup(start) : code_.Allocate(ElementOf(start), ShapeOf(start));
    if (!stays) Write(start, place);
    matrices_[variable.result()] = place;
  }
  for (Region& region : op->getRegions()) LowerBlock(region.front());
  code_.MoveBefore(BodyOf(op).getTerminator());
  // All read their sources before any changes.
  SmallVector<std::pair<Matrix, Matrix>> moves;
  for (const Variable& variable : variables) {
    const Matrix place = matrices_.lookup(variable.result());
    Matrix source = matrices_.lookup(variable.ends()[0]);
    if (source.data == place.data) continue;
    if (llvm::any_of(variables, [&](const Variable& other) {
          return matrices_.lookup(other.result()).data == source.data;
        })) {
      const Matrix staged = code_.Allocate(source.element, source.shape);
      Copy(std::exchange(source, staged), staged);
    }
    moves.emplace_back(source, place);
  }
  for (const auto& [source, place] : moves) Copy(source, place);
}

// If both arms have left a tile in one place, one variable stays there.
void Lowering::LowerBranch(Operation* op) {
  for (Region& region : op->getRegions()) {
    if (!region.empty()) LowerBlock(region.front());
  }
  DenseSet<Value> kept;
  for (const Variable& variable : Variable::TilesOf(op)) {
    const SmallVector<Value, 2> ends = variable.ends();
    const Matrix first = matrices_.lookup(ends[0]);
    const bool stays = ends[0] != ends[1] && first.data == matrices_.lookup(ends[1]).data &&
                       kept.insert(first.data).second;
    const Matrix place = stays ? first : code_.Allocate(first.element, first.shape);
    for (const auto [region, end] : llvm::zip(op->getRegions(), stays ? ArrayRef<Value>() : ends)) {
      code_.MoveBefore(region.front().getTerminator());
      Copy(matrices_.lookup(end), Reshaped(place, ShapeOf(end)));
    }
    matrices_[variable.result()] = place;
  }
}

Matrix Lowering::LowerView(Operation* any) {
  if (isa<LoadOp>(any)) return WindowFor(any->getOperand(2), any->getResult(0));
  const Matrix source = matrices_.lookup(any->getOperand(2));
  auto op = dyn_cast<SliceOp>(any);
  if (!op) return source.Flipped();
  const auto stride = [&](Value old, Value step) -> Value {
    return KnownInteger(step) == 1 ? old : code_(old) * step;
  };
  return {code_.Address(source, code_(op.getRow()), code_(op.getCol())), source.element,
          ShapeOf(op), stride(source.row_stride, op.getRowStep()),
          stride(source.col_stride, op.getColStep())};
}

Num Lowering::IndexInto(const Matrix& table, const Matrix& indices, Num at) {
  const Num index =
      code_.Load(code_.Address(indices, code_.Index(0), at), code_.Storage(indices.element))
          .As("extsi", at.getType());
  code_.FailIf(index.Is("uge", table.shape.rows), "out-of-bounds: an index lies outside its table");
  return index;
}

Matrix Lowering::LowerGather(GatherOp op) {
  const Matrix table = WindowOf(op.getSource()), indices = matrices_.lookup(op.getIndices()),
               result = code_.Allocate(table.element, ShapeOf(op));
  const Num zero = code_.Index(0);
  const auto row_of = [&](const Matrix& matrix, Num row) -> Matrix {
    return {code_.Address(matrix, row, zero),
            matrix.element,
            {code_.Index(1), op.getCols(), 1, result.shape.most_cols},
            zero,
            code_.Index(1)};
  };
  code_.For(op.getRows(), [&](Num row) {
    if (result.shape.most_cols > 2 * kLanes) {
      // The hardware cannot guess the next rows.
      const Value ahead =
          code_.Address(indices, zero, (row + kRowsAhead).Min(code_(op.getRows()) - 1));
      const Num next =
          code_.Load(ahead, code_.Storage(indices.element)).As("extsi", zero.getType());
      code_.For(zero, op.getCols(), code_.Index(kCacheLine / Bytes(table.element)), {},
                [&](Num col, ValueRange) {
                  code_.Prefetch(code_.Address(table, next, col));
                  return Code::Values();
                });
    }
    Copy(row_of(table, IndexInto(table, indices, row)), row_of(result, row));
  });
  return result;
}

Matrix Lowering::LowerProducer(Operation* any) {
  const Value tile = any->getResult(0);
  const Shape shape = ShapeOf(tile);
  if (auto op = dyn_cast<SizedOp>(any))
    return Reshaped(matrices_.lookup(Variable::Holding(op.getSource()).result()), shape);
  if (auto op = dyn_cast<GatherOp>(any)) return LowerGather(op);
  if (auto op = dyn_cast<ReduceOp>(any)) return Reduce(op, nullptr);
  if (auto op = dyn_cast<ScanOp>(any)) return Scan(op);
  Matrix result = IsFormula(any) ? PlaceFor(tile) : code_.Allocate(ElementOf(tile), shape);
  llvm::TypeSwitch<Operation*>(any)
      .Case([&](MatmulOp op) {
        code_.Call(offsetof(BlockFrame, multiply), {Describe(op, result), code_.Index(0)});
      })
      .Case([&](SortOp op) {
        // If only the first of each row are used, the rest need no order.
        auto first = op->hasOneUse() ? dyn_cast<SliceOp>(*op->user_begin()) : nullptr;
        const bool is_top =
            first && KnownInteger(first.getCol()) == 0 && KnownInteger(first.getColStep()) == 1;
        code_.Call(offsetof(BlockFrame, sort),
                   {code_.Describe({matrices_.lookup(op.getSource()), result}),
                    code_.Index(ShapeOf(is_top ? Value(first) : tile).most_cols)});
      })
      .Case([&](ReshapeOp op) {
        const Shape given = ShapeOf(op.getSource());
        Write(op.getSource(), {result.data, result.element, given,
                               given.IsColumn() ? code_.Index(1) : given.cols, code_.Index(1)});
        result = {result.data, result.element, shape,
                  shape.IsColumn() ? code_.Index(1) : shape.cols, code_.Index(1)};
      })
      .Case([&](ConcatOp op) {
        const Shape first = ShapeOf(op.getSource());
        Write(op.getSource(), Reshaped(result, first));
        Matrix rest = Reshaped(result, ShapeOf(op.getSecond()));
        rest.data = op.getAxis() == 0 ? code_.Address(result, code_(first.rows), code_.Index(0))
                                      : code_.Address(result, code_.Index(0), code_(first.cols));
        Write(op.getSecond(), rest);
      })
      .Default([&](Operation*) {
        // A reduction of it can be done in the same loop.
        const auto users = tile.getUsers();
        auto found = llvm::find_if(users, [&](Operation* user) {
          return isa<ReduceOp>(user) && user->getBlock() == any->getBlock() && CanRunAt(user, any);
        });
        if (found == users.end() ||
            !llvm::all_of(Leaves(tile), [&](Value leaf) { return matrices_.contains(leaf); }))
          return Write(tile, result);
        const Matrix reduced = Reduce(cast<ReduceOp>(*found), &result);
        matrices_[found->getResult(0)] = reduced;
      });
  return result;
}

void Lowering::LowerUpdate(Operation* op, internal::Update kind) {
  const Matrix source = matrices_.lookup(op->getOperand(0)), table = WindowOf(op->getOperand(1));
  const Matrix indices = op->getNumOperands() > 2 ? matrices_.lookup(op->getOperand(2)) : Matrix{};
  if (indices.data) code_.For(source.shape.rows, [&](Num row) { IndexInto(table, indices, row); });
  code_.Call(offsetof(BlockFrame, update),
             {code_.Describe({source, table, indices}), code_.Index(static_cast<int64_t>(kind))});
}

void Lowering::LowerOther(Operation* any) {
  const Type word = code_.Storage(Element::kI64);
  const auto give = [&](Value value) { any->replaceAllUsesWith(ValueRange{value}); };
  const auto first_of = [&](const Matrix& matrix) {
    const Num stored =
        code_.Load(matrix.data, mlir::VectorType::get(1, code_.Storage(matrix.element)));
    const Num wide = Convert(code_, stored, matrix.element,
                             IsInteger(matrix.element) ? Element::kI64 : Element::kF32);
    return code_.Op("llvm.bitcast", wide, any->getResult(0).getType());
  };
  llvm::TypeSwitch<Operation*>(any)
      .Case([&](StoreOp op) {
        const Matrix target = WindowFor(op.getWindow(), op.getValue());
        if (!IsRemote(op.getWindow())) return Write(op.getValue(), target);
        code_.Call(offsetof(BlockFrame, copy), code_.Describe({InMemory(op.getValue()), target}));
      })
      .Case([&](PutOp op) {
        code_.Call(offsetof(BlockFrame, copy),
                   code_.Describe({WindowOf(op.getSource()), WindowOf(op.getWindow())}));
      })
      .Case([&](ScatterOp op) { LowerUpdate(op, internal::Update::kReplace); })
      .Case([&](AtomicOp op) {
        LowerUpdate(op, op.getMaximum() ? internal::Update::kMaximum : internal::Update::kAdd);
      })
      .Case([&](GetOp op) { give(first_of(WindowOf(op.getWindow()))); })
      .Case([&](ItemOp op) { give(first_of(matrices_.lookup(op.getSource()))); })
      .Case([&](SetOp op) { code_.Store(op.getValue(), WindowOf(op.getWindow()).data); })
      .Case([&](ScratchOp op) { scratch_[op] = code_.Allocate(op.getBytes()); })
      .Case([&](NotifyOp op) {
        code_.Call(offsetof(BlockFrame, notify), {WindowOf(op.getSignal()).data, code_.Index(1)});
      })
      .Case([&](WaitOp op) {
        code_.Call(offsetof(BlockFrame, wait),
                   {WindowOf(op.getSignal()).data, code_(op.getCount()).As("extsi", word)});
      })
      .Case([&](BlockIndexOp) { give(code_.Field(offsetof(BlockFrame, block), word)); })
      .Case([&](BlockCountOp) { give(code_.Field(offsetof(BlockFrame, blocks), word)); })
      .Case([&](CheckOp op) { code_.FailIf(code_(op.getHolds()) ^ 1, op.getMessage()); })
      .Case([&](PhaseOp op) { code_.Call(offsetof(BlockFrame, phase), code_.Text(op.getLabel())); })
      .Case([&](PrintOp op) {
        for (const auto [text, value] :
             llvm::zip(op.getTexts().getAsValueRange<mlir::StringAttr>(), op.getValues())) {
          const Value number =
              value.getType().isInteger(1) ? code_(value).As("extui", word) : value;
          const Matrix matrix = IsTile(value) ? matrices_.lookup(value)
                                              : Matrix{code_.Stack(number), ElementOf(number)};
          code_.Call(offsetof(BlockFrame, print), {code_.Text(text), code_.Describe(matrix)});
        }
        code_.Call(
            offsetof(BlockFrame, print),
            {code_.Text(cast<mlir::StringAttr>(op.getTexts().getValue().back())), code_.Index(0)});
      })
      .Default([&](Operation* op) {
        const StringRef name = op->getName().getStringRef();
        if (name == "math.erf" || name == "math.tanh") code_.CallLibm(op);
      });
}

}  // namespace tileweave::cpu
