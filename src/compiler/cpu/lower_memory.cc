// Tiles and views, and the instructions that are no loops over elements.
#include "base/kernel_abi.h"
#include "compiler/cpu/lowering.h"
#include "compiler/ir/rules.h"
#include "llvm/ADT/TypeSwitch.h"

namespace tileweave::pto {
namespace {

using internal::BlockFrame;

// Of all tiles of a block.
constexpr int64_t kMaxTileBytes = int64_t{1} << 30;
constexpr int64_t kTileAlignment = 64;
constexpr int64_t kRowsAhead = 2;

}  // namespace

Lowering::Matrix Lowering::Describe(Value tile, Value valid_rows, Value valid_cols) {
  const auto type = cast<TileType>(tile.getType());
  const bool down = !type->IsRowMajor() && !type->IsBoxed();
  Expect(type->pad == Pad::kNull && (!down || type->cols == 1), tile.getDefiningOp(),
         "the CPU back end has neither padded tiles, nor col_major ones of several columns");
  return {nullptr,
          ElementOf(type),
          valid_rows ? Of(valid_rows) : Index(MostValid(type, Axis::kRows)),
          valid_cols ? Of(valid_cols) : Index(MostValid(type, Axis::kCols)),
          Index(type->cols),
          Index(1)};
}

Ssa Lowering::Allocate(Value tile) {
  if (llvm::any_of(tile.getUsers(), [&](Operation* user) {
        return fusion_.fused.contains(user) && Instruction(user)["dst"] == tile;
      }))
    return nullptr;
  const auto type = cast<TileType>(tile.getType());
  const int64_t offset = tile_bytes_;
  tile_bytes_ += llvm::alignTo(type->rows * type->cols * Bytes(ElementOf(type)), kTileAlignment);
  Expect(tile_bytes_ <= kMaxTileBytes, tile.getDefiningOp(),
         "the tiles so far take {} bytes, but a block has at most {}", tile_bytes_, kMaxTileBytes);
  return b_.CreatePtrAdd(Field(offsetof(BlockFrame, tiles), b_.getPtrTy()), Index(offset));
}

bool Lowering::LowerHandle(Operation* any) {
  bool handled = true;
  const auto make = [&](Value tile, Ssa data, Value valid_rows = {}, Value valid_cols = {}) {
    Matrix matrix = Describe(tile, valid_rows, valid_cols);
    matrix.data = data;
    matrices_[tile] = matrix;
  };
  llvm::TypeSwitch<Operation*>(any)
      .Case([&](AllocTileOp op) {
        Expect(!op.getAddr(), op, "the CPU back end places tiles itself");
        make(op, Allocate(op), op.getValidRow(), op.getValidCol());
      })
      .Case([&](MultiTileGetOp op) {
        // Nothing runs ahead on a CPU, so a ring that each trip fills anew needs one slot.
        auto ring = op.getSource().getDefiningOp<AllocMultiTileOp>();
        Expect(ring->hasOneUse(), op,
               "the CPU back end takes the slots of a ring in one place only");
        make(op, Allocate(op), ring.getValidRow(), ring.getValidCol());
      })
      .Case<ReshapeOp, BitcastOp>([&](auto op) {
        Expect(!op.getType()->IsBoxed(), op, "the CPU back end has no boxes to reshape");
        make(op, matrices_.lookup(op.getSource()).data);
      })
      .Case([&](SetValidShapeOp op) {
        Expect(op->getPrevNode() != nullptr && op->getPrevNode() == op.getSource().getDefiningOp(),
               op, "the CPU back end takes this only right after the tile is made");
        matrices_[op.getSource()].rows = Of(op.getValidRow());
        matrices_[op.getSource()].cols = Of(op.getValidCol());
      })
      .Case([&](MakeViewOp op) {
        Expect(op.getShape().size() == 2, op, "the CPU back end takes views of two dimensions");
        matrices_[op] = {Of(op.getSource()),   ElementOf(op.getType()), Of(op.getShape()[0]),
                         Of(op.getShape()[1]), Of(op.getStrides()[0]),  Of(op.getStrides()[1])};
      })
      .Case([&](AddPtrOp op) {
        const Ssa moved = b_.CreateGEP(StorageType(b_, ElementOf(op.getType())), Of(op.getSource()),
                                       Of(op.getOffset()));
        values_[op] = moved;
      })
      .Case([&](CastPtrOp op) {
        const Ssa same = b_.CreateBitOrPointerCast(Of(op.getSource()), TypeOf(op));
        values_[op] = same;
      })
      .Default([&](Operation* op) { handled = isa<AllocMultiTileOp>(op); });
  return handled;
}

Ssa Lowering::Address(const Matrix& matrix, Ssa row, Ssa col) {
  llvm::Type* type = StorageType(b_, matrix.element);
  return b_.CreateGEP(type, b_.CreateGEP(type, matrix.data, b_.CreateMul(row, matrix.row_stride)),
                      b_.CreateMul(col, matrix.col_stride));
}

void Lowering::CallWithTiles(size_t service, ArrayRef<Matrix> tiles, ArrayRef<Ssa> rest) {
  constexpr int kWords = sizeof(internal::TileRef) / sizeof(int64_t);
  SmallVector<Ssa> arguments = {
      Variable(llvm::ArrayType::get(b_.getInt64Ty(), kWords * tiles.size()))};
  int word = 0;
  for (const Matrix& tile : tiles) {
    for (const Ssa field : {tile.data, Index(static_cast<int64_t>(tile.element)), tile.rows,
                            tile.cols, tile.row_stride, tile.col_stride})
      b_.CreateStore(field != nullptr ? field : Index(0),
                     b_.CreateConstGEP1_64(b_.getInt64Ty(), arguments[0], word++));
  }
  llvm::append_range(arguments, rest);
  CallService(service, arguments);
}

void Lowering::LowerProduct(const Instruction& op) {
  Expect(!op["bias"] && (!op["acc"] || op["acc"] == op["dst"]), op.op(),
         "the CPU back end adds only to the destination");
  const auto tiles = llvm::map_to_vector(
      std::array{"dst", "lhs", "rhs", "lhsScale", "rhsScale"},
      [&](const char* slot) { return op[slot] ? matrices_.lookup(op[slot]) : Matrix{}; });
  CallWithTiles(offsetof(BlockFrame, multiply), tiles, {Index(op["acc"] ? 1 : 0)});
}

void Lowering::LowerGather(const Instruction& op) {
  const bool rows = op.Is(Family::kGlobalGather);
  Expect(rows ? op.Text("coalesce") == "row" && !op.IsSet("gatherOob") : op["indices"] != nullptr,
         op.op(), "the CPU back end does not have this form");
  const Matrix table = matrices_.lookup(op[rows ? "mem" : "src"]),
               indices = matrices_.lookup(op[rows ? "idx" : "indices"]),
               dst = matrices_.lookup(op["dst"]);
  const auto read_index = [&](Ssa i, Ssa j) {
    return b_.CreateSExt(b_.CreateLoad(StorageType(b_, indices.element), Address(indices, i, j)),
                         b_.getInt64Ty());
  };
  const auto index_at = [&](Ssa i, Ssa j, Ssa count) {
    const Ssa index = read_index(i, j);
    If(b_.CreateICmpUGE(index, count),
       [&] { Fail(op.op(), "out-of-bounds: an index of this gather lies outside its table"); });
    return index;
  };
  For(Index(0), dst.rows, Index(1), [&](Ssa i) {
    if (rows) {
      Matrix from = table, to = dst;
      from.data = Address(table, index_at(Index(0), i, table.rows), Index(0));
      to.data = Address(dst, i, Index(0));
      from.rows = to.rows = Index(1);
      if (op.Tile("dst")->cols <= 2 * kLanes && table.col_stride == Index(1)) {
        return ForRuns(Index(0), dst.cols, [&](const Span& at) { Store(to, at, Load(from, at)); });
      }
      // The hardware cannot guess the next rows. A prefetch of a bad address does nothing.
      const Ssa ahead =
          Apply(b_, "min", Element::kI64,
                {b_.CreateAdd(i, Index(kRowsAhead)), b_.CreateSub(dst.rows, Index(1))});
      const Ssa next = read_index(Index(0), ahead);
      For(Index(0), dst.cols, Index(kTileAlignment / Bytes(table.element)), [&](Ssa col) {
        b_.CreateIntrinsic(
            llvm::Intrinsic::prefetch, {b_.getPtrTy()},
            {Address(table, next, col), b_.getInt32(0), b_.getInt32(2), b_.getInt32(1)});
      });
      return CallWithTiles(offsetof(BlockFrame, copy), {from, to});
    }
    For(Index(0), dst.cols, Index(1), [&](Ssa j) {
      const Ssa pitch = Index(op.Tile("src")->cols),
                index = index_at(i, j, b_.CreateMul(table.rows, pitch));
      const Ssa col = b_.CreateURem(index, pitch);
      If(b_.CreateICmpUGE(col, table.cols),
         [&] { Fail(op.op(), "out-of-bounds: an index of this gather lies outside its tile"); });
      b_.CreateStore(b_.CreateLoad(StorageType(b_, dst.element),
                                   Address(table, b_.CreateUDiv(index, pitch), col)),
                     Address(dst, i, j));
    });
  });
}

void Lowering::LowerInstruction(const Instruction& op) {
  const auto matrix = [&](const char* slot) { return matrices_.lookup(op[slot]); };
  const auto give = [&](Ssa value) { values_[op.op()->getResult(0)] = value; };
  for (const char* option : {"atomicType", "reluPreMode", "descending", "accToVecMode"})
    Expect(op.FindOption(option) == nullptr || !op.IsSet(option), op.op(),
           "the CPU back end does not have {}", option);
  Expect(!op["fp"] && !op["preQuantScalar"], op.op(),
         "the CPU back end does not scale accumulators");
  const auto origin = [&] {
    const Matrix from = matrix("src");
    return op.Is(Family::kTranspose) ? Matrix{from.data, from.element,    from.cols,
                                              from.rows, from.col_stride, from.row_stride}
                                     : from;
  };
  if (fusion_.fused.contains(op.op()) && IsPlainCopy(op)) {
    Matrix source = origin();
    std::tie(source.rows, source.cols) = std::pair(matrix("dst").rows, matrix("dst").cols);
    matrices_[op["dst"]] = source;
  } else if (fusion_.fused.contains(op.op())) {
    formulas_[op["dst"]] = op.op();
  } else if (fusion_.postponed.contains(op.op())) {
    postponed_ = op.op();
  } else if (IsMap(op) || (op.Is(Family::kStore) && IsDense(op))) {
    LowerMap(op);
  } else if (op.Is(Family::kRowReduce) || op.Is(Family::kColReduce)) {
    LowerReduction(op);
  } else if (op.Is(Family::kMatrix)) {
    LowerProduct(op);
  } else if (op.Is(Family::kGather) || op.Is(Family::kGlobalGather)) {
    LowerGather(op);
  } else if (llvm::is_contained({Family::kLoad, Family::kStore, Family::kMove, Family::kConvert,
                                 Family::kTranspose, Family::kRemoteCopy},
                                op.family())) {
    CallWithTiles(offsetof(BlockFrame, copy), {origin(), matrix("dst")});
  } else if (op.Is(Family::kScalarLoad) || op.Is(Family::kScalarStore)) {
    const Value holder = op[op["ptr"] ? "ptr" : op["src"] ? "src" : "dst"];
    const Element element = ElementOf(holder.getType());
    const Ssa address =
        b_.CreateGEP(StorageType(b_, element),
                     op["ptr"] ? Of(holder) : matrices_.lookup(holder).data, Of(op["offset"]));
    if (op.Is(Family::kScalarLoad))
      return give(Widen(b_, b_.CreateLoad(StorageType(b_, element), address), element));
    b_.CreateStore(Narrow(b_, Of(op["value"]), element), address);
  } else if (op.Is(Family::kNotify) || op.Is(Family::kAwait)) {
    const bool notifies = op.Is(Family::kNotify);
    Expect(notifies ? op.Text("notifyOp") == "atomic_add"
                    : op.Text("cmp") == "ge" && op.op()->getNumResults() == 0,
           op.op(), "on a CPU, signals only count upwards");
    CallService(notifies ? offsetof(BlockFrame, notify) : offsetof(BlockFrame, wait),
                {matrix("signal").data, b_.CreateSExt(Of(op["value"]), b_.getInt64Ty())});
  } else if (isa<BlockIndexOp, BlockCountOp>(op.op())) {
    give(Field(
        isa<BlockIndexOp>(op.op()) ? offsetof(BlockFrame, block) : offsetof(BlockFrame, blocks),
        b_.getInt64Ty()));
  } else if (isa<TrapOp>(op.op())) {
    const auto reason = op.op()->getAttrOfType<mlir::StringAttr>(kReasonAttr);
    Fail(op.op(), reason ? reason.strref() : "a block has reached this trap");
  } else {
    // A CPU's caches are coherent, and its scales have no place of their own.
    Expect(op.Is(Family::kSetup) || op.Is(Family::kBind), op.op(),
           "the CPU back end does not have this op");
  }
}

}  // namespace tileweave::pto
