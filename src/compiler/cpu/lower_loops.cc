// The loops over a tile's elements, into which formulas are fused.
#include "compiler/cpu/lowering.h"

namespace tileweave::cpu {

using internal::BlockFrame;

void Lowering::ForRuns(Num row, Num first, Value count,
                       llvm::function_ref<void(const Span&)> body) {
  const auto run = [&](Num col, Value mask) {
    computed_.clear();
    body({row, col, mask});
  };
  const std::optional<int64_t> known = KnownInteger(count);
  const Num end = first + (code_(count) & -kLanes),
            rest = (code_(count) & (kLanes - 1)).As("trunci", code_.Storage(Element::kI32));
  if (known.value_or(kLanes) >= kLanes)
    code_.For(first, end, code_.Index(kLanes), {},
              [&](Num col, ValueRange) { return run(col, {}), Code::Values(); });
  if (known.value_or(1) % kLanes != 0)
    code_.If(rest.Is("ne", 0), [&] { run(end, code_.LaneNumbers().Below(code_.Splat(rest))); });
}

Num Lowering::Read(Value tile, const Span& at) {
  if (const Num known = computed_.lookup(tile)) return known;
  Num lanes = matrices_.contains(tile) ? code_.Load(matrices_[tile].Flat(), at)
                                       : Compute(tile.getDefiningOp(), at);
  if (ElementType(tile).isInteger(1)) lanes = lanes.As("trunci", ElementType(tile));
  return computed_[tile] = lanes;
}

void Lowering::Store(Num lanes, const Matrix& target, const Span& at) {
  code_.Store(lanes.As("extui", code_.Storage(target.element)), target.Flat(), at);
}

Num Lowering::ReadInput(Value input, const Shape& whole, const Span& at) {
  const Shape own = ShapeOf(input);
  if (own.most_rows > 1 ? whole.IsColumn() || own.most_cols > 1
                        : own.most_cols > 1 || whole.Flat().most_cols == 1) {
    if (own.most_rows > 1 || whole.most_rows == 1) return Read(input, at);
    // What has been computed for this run is of another row.
    const auto others = std::exchange(computed_, DenseMap<Value, Num>());
    const Num lanes = Read(input, {code_.Index(0), at.col, at.mask});
    computed_ = others;
    return lanes;
  }
  const Matrix column = matrices_.lookup(input);
  const Num one =
      code_.Load(code_.Address(column, own.most_rows > 1 ? at.row : code_.Index(0), code_.Index(0)),
                 code_.Storage(column.element));
  return code_.Splat(ElementType(input).isInteger(1) ? one.As("trunci", ElementType(input)) : one);
}

Num Lowering::ReadNibbles(const Matrix& pairs, const Span& at) {
  SmallVector<int64_t> twice;
  for (const int lane : llvm::seq(kLanes)) twice.push_back(lane / 2);
  // Only the first half of the lanes is read.
  const Num lanes = code_.LaneNumbers();
  Num mask = lanes.Below(kLanes / 2);
  if (at.mask)
    mask = mask &
           code_.Shuffle(at.mask, llvm::map_to_vector(llvm::seq<int64_t>(kLanes),
                                                      [](int64_t i) { return 2 * i % kLanes; }));
  const Num bytes =
      at.mask ? code_.Load(pairs, {at.row, at.col >> 1, mask})
              : code_.Load(code_.Address(pairs, at.row, at.col >> 1),
                           mlir::VectorType::get(kLanes / 2, code_.Storage(pairs.element)));
  return code_.Shuffle(bytes, twice)
             .With("", "shrui", ((lanes & 1) << 2).As("trunci", code_.Storage(pairs.element))) &
         0xF;
}

Num Lowering::Take(TakeOp op, const Span& at) {
  const Matrix source = matrices_.lookup(op.getSource());
  const Type word = code_.Storage(Element::kI32);
  const auto splat = [&](Value index) { return code_.Splat(code_(index).As("trunci", word)); };
  const Num cols = Read(op.getIndices(), at), is_outside = cols.Is("uge", splat(source.shape.cols));
  code_.FailIf(code_.IsRarelyAny(at.mask ? is_outside & at.mask : is_outside),
               "out-of-bounds: an index of this gather lies outside its tile");
  const Num rows = source.shape.most_rows == 1 ? cols.Like(0)
                   : ShapeOf(op).IsColumn()    ? code_.LaneNumbers() + splat(at.col)
                                               : splat(at.row);
  const auto wide = [&](Num index, Value stride) {
    return index.As("extsi", stride.getType()) * code_.Splat(stride);
  };
  return code_.Gather(source.data, source.element,
                      wide(rows, source.row_stride) + wide(cols, source.col_stride), at.mask);
}

Num Lowering::Compute(Operation* any, const Span& at) {
  const Value tile = any->getResult(0);
  if (auto op = dyn_cast<MapOp>(any)) {
    const auto inputs = llvm::map_to_vector(
        op.getInputs(), [&](Value input) -> Value { return ReadInput(input, ShapeOf(tile), at); });
    return Apply(code_, op.getBody().front(), inputs);
  }
  if (auto op = dyn_cast<TakeOp>(any)) return Take(op, at);
  if (isa<IndexOp>(any))
    return code_.LaneNumbers() + code_.Splat(at.col.As("trunci", code_.Storage(Element::kI32)));
  const Value source = any->getOperand(2);
  const Element from = ElementOf(source), to = ElementOf(tile);
  if (isa<ConvertOp>(any))
    return Convert(code_,
                   IsPair(from) ? ReadNibbles(matrices_.lookup(source), at) : Read(source, at),
                   from, to);
  return isa<BitcastOp>(any) ? Read(source, at).As("bitcast", code_.Storage(to)) : Read(source, at);
}

llvm::SetVector<Value> Lowering::Leaves(Value tile) {
  llvm::SetVector<Value> all, leaves;
  all.insert(tile);
  for (size_t i = 0; i < all.size(); ++i) {
    Operation* op = all[i].getDefiningOp();
    if (matrices_.contains(all[i]) || isa<MatmulOp>(op)) {
      leaves.insert(all[i]);
    } else {
      for (const Value input : llvm::make_filter_range(op->getOperands(), IsTile))
        all.insert(input);
    }
  }
  return leaves;
}

// The library packs MX codes a column at a time, which pays only for long ones.
void Lowering::Widen(Matrix& factor, Matrix& scales, bool is_right) {
  constexpr int64_t kRowsAhead = 4, kMostScaledDepth = 256;
  const bool is_pair = IsPair(factor.element), is_scaled = scales.data != nullptr;
  if (!is_pair && factor.element != Element::kE4M3 && factor.element != Element::kE5M2) return;
  const bool flips = is_scaled ? is_right : KnownInteger(factor.col_stride) != 1;
  const Matrix codes = flips ? factor.Flipped() : factor,
               powers = flips ? scales.Flipped() : scales;
  if (codes.shape.most_cols == 1 || KnownInteger(codes.col_stride) != 1) return;
  Shape shape = codes.shape;
  if (is_pair) shape = {shape.rows, code_(shape.cols) * 2, shape.most_rows, shape.most_cols * 2};
  if (is_scaled && shape.most_cols > kMostScaledDepth) return;
  // BF16 holds all that has no scale.
  const Matrix wide = code_.Allocate(is_scaled ? Element::kF32 : Element::kBf16, shape);
  code_.For(shape.rows, [&](Num row) {
    ForRuns(row, code_.Index(0), shape.cols, [&](const Span& at) {
      code_.Prefetch(code_.Address(codes, row + kRowsAhead, is_pair ? at.col >> 1 : at.col));
      const Num values = Convert(code_, is_pair ? ReadNibbles(codes, at) : code_.Load(codes, at),
                                 codes.element, Element::kF32);
      if (!is_scaled) return code_.Store(UpperHalves(code_, values), wide, at);
      const Num power =
          code_.Load(code_.Address(powers, row, at.col >> 5), code_.Storage(Element::kU8));
      code_.Store(values * code_.Splat(PowerOf(code_, power)), wide, at);
    });
  });
  factor = flips ? wide.Flipped() : wide;
  scales = {};
}

Value Lowering::Describe(MatmulOp product, const Matrix& sums) {
  SmallVector<Matrix> tiles = {sums};
  for (const Value operand : product->getOperands().drop_front(2))
    tiles.push_back(IsTile(operand) ? matrices_.lookup(operand) : WindowOf(operand));
  tiles.resize(5);
  for (const int side : {0, 1}) {
    if (IsTile(product->getOperand(2 + side))) Widen(tiles[1 + side], tiles[3 + side], side == 1);
  }
  return code_.Describe(tiles);
}

void Lowering::Copy(const Matrix& from, const Matrix& to) {
  if (!from.IsDense() || !to.IsDense())
    return code_.Call(offsetof(BlockFrame, copy), code_.Describe({from, to}));
  code_.For(to.Flat().shape.rows, [&](Num row) {
    ForRuns(row, code_.Index(0), to.Flat().shape.cols,
            [&](const Span& at) { Store(code_.Load(from.Flat(), at), to, at); });
  });
}

// A formula with a product in it runs as that product's epilogue, on sums that are still in L1.
void Lowering::Write(Value tile, const Matrix& target) {
  if (matrices_.contains(tile) || !target.IsDense()) return Copy(InMemory(tile), target);
  const auto write = [&](Num row, Num col, Value rows, Value cols) {
    code_.For(rows, [&](Num i) {
      ForRuns(row + i, col, cols, [&](const Span& at) { Store(Read(tile, at), target, at); });
    });
  };
  MatmulOp product;
  for (const Value leaf : Leaves(tile)) {
    if (matrices_.contains(leaf)) continue;
    if (product) matrices_[product] = LowerProducer(product);
    product = leaf.getDefiningOp<MatmulOp>();
  }
  const Shape shape = target.Flat().shape;
  if (!product) return write(code_.Index(0), code_.Index(0), shape.rows, shape.cols);
  const Type word = code_.Storage(Element::kI64);
  const auto [epilogue, context] =
      code_.Outline({word, word, word, word, code_.pointer(), word}, [&](ValueRange given) {
        const Num row = code_(given[0]), col = code_(given[1]);
        matrices_[product] = {code_.Offset(given[4], Element::kF32, (row * given[5] + col) * -1),
                              Element::kF32, shape, given[5], code_.Index(1)};
        write(row, col, given[2], given[3]);
      });
  matrices_.erase(product);
  code_.Call(offsetof(BlockFrame, stream),
             {Describe(product, {{}, Element::kF32, ShapeOf(product)}), epilogue, context});
}

Matrix Lowering::Reduce(ReduceOp op, const Matrix* kept) {
  const Shape shape = ShapeOf(op.getSource()).Flat();
  const Matrix result = code_.Allocate(ElementOf(op), ShapeOf(op)), flat = result.Flat();
  const Num zero = code_.Index(0), identity = code_.Splat(op.getIdentity());
  const auto combine = [&](Value x, Value y) {
    return Apply(code_, op.getBody().front(), {x, y},
                 cast<mlir::VectorType>(x.getType()).getNumElements());
  };
  const auto read = [&](const Span& at) {
    const Num lanes = Read(op.getSource(), at);
    if (kept != nullptr) Store(lanes, *kept, at);
    return lanes;
  };
  if ((op.getAxis() == 0) != ShapeOf(op.getSource()).IsColumn()) {
    ForRuns(zero, zero, shape.cols, [&](const Span& at) { Store(identity, result, at); });
    code_.For(shape.rows, [&](Num row) {
      ForRuns(row, zero, shape.cols, [&](const Span& at) {
        const Span top = {zero, at.col, at.mask};
        Store(combine(code_.Load(flat, top), read(at)), result, top);
      });
    });
    return result;
  }
  const Value partial = code_.Variable(identity.getType());
  code_.For(shape.rows, [&](Num row) {
    code_.Store(identity, partial);
    ForRuns(row, zero, shape.cols, [&](const Span& at) {
      const Num lanes = at.mask ? code_(at.mask).Choose(read(at), identity) : read(at);
      code_.Store(combine(lanes, code_.Load(partial, identity.getType())), partial);
    });
    Num total = code_.Load(partial, identity.getType());
    for (int64_t half = kLanes / 2; half > 0; half /= 2)
      total = combine(code_.Shuffle(total, llvm::to_vector(llvm::seq(half))),
                      code_.Shuffle(total, llvm::to_vector(llvm::seq(half, 2 * half))));
    code_.Store(total, code_.Address(flat, zero, row));
  });
  return result;
}

// Each element waits for the one before it, as in NumPy.
Matrix Lowering::Scan(ScanOp op) {
  const Matrix result = code_.Allocate(ElementOf(op), ShapeOf(op));
  const Type one = mlir::VectorType::get(1, code_.Storage(result.element));
  Copy(matrices_.lookup(op.getSource()), result);
  code_.For(result.shape.rows, [&](Num row) {
    const Value first = code_.Load(code_.Address(result, row, code_.Index(0)), one);
    code_.For(code_.Index(1), result.shape.cols, code_.Index(1), first,
              [&](Num col, ValueRange so_far) {
                const Value address = code_.Address(result, row, col),
                            next = Apply(code_, op.getBody().front(),
                                         {so_far[0], code_.Load(address, one)}, 1);
                code_.Store(next, address);
                return Code::Values{next};
              });
  });
  return result;
}

}  // namespace tileweave::cpu
