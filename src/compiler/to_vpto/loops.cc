#include "compiler/ir/constants.h"
#include "compiler/to_vpto/stages.h"

namespace tileweave::pto {
namespace {

using Kind = TileAccess::Kind;

class LoopWriter {
 public:
  LoopWriter(Writer& writer, ArrayRef<Stage> stages);
  void ByRows();
  void ByColumns();

 private:
  Value Pointer(const TileAccess& access, Value row, Value col);
  Value Read(const TileAccess& access, const Trip& trip);
  void Write(const Stage& stage, Value vector, const Trip& trip);
  // Gives the totals of the stages that fold, after this register.
  SmallVector<Value> Body(const Trip& trip, ValueRange totals);
  SmallVector<Value> Identities();
  Value MaskAt(Value col) {
    return writer_.First(width_, ConstantOf(cols_).value_or(1) % (kRegisterBytes / width_) == 0
                                     ? writer_.Int(kRegisterBytes)
                                     : writer_.Plus(cols_, col, -1));
  }

  Writer& writer_;
  ArrayRef<Stage> stages_;
  Value rows_, cols_;
  int64_t width_ = 1;
};

LoopWriter::LoopWriter(Writer& writer, ArrayRef<Stage> stages)
    : writer_(writer), stages_(stages), rows_(stages[0].rows), cols_(stages[0].cols) {
  bool is_flat = true;
  for (const Stage& stage : stages) {
    is_flat &= !stage.is_dense && !stage.is_alone;
    for (const TileAccess& each :
         llvm::concat<const TileAccess>(stage.reads, ArrayRef(stage.write))) {
      width_ = std::max(width_, each.area.width());
      is_flat &=
          each.kind == Kind::kSame && ConstantOf(cols_) == each.area.row_step / each.area.width();
    }
  }
  // Rows without gaps are one row, which fills the registers.
  if (is_flat) cols_ = writer.Do<arith::MulIOp>(std::exchange(rows_, writer.Int(1)), cols_);
}

Value LoopWriter::Pointer(const TileAccess& access, Value row, Value col) {
  const Area& area = access.area;
  Value offset = writer_.Int(0);
  if (access.kind == Kind::kSame || access.kind == Kind::kTopRow) offset = col;
  if (access.kind != Kind::kTopRow && access.kind != Kind::kAny)
    offset = writer_.Plus(offset, row, area.row_step / area.width());
  return writer_.Moved(writer_.PointerTo(area.address, area.element), offset);
}

Value LoopWriter::Read(const TileAccess& access, const Trip& trip) {
  const Value pointer = Pointer(access, trip.row, trip.col);
  if (access.kind == Kind::kAny) return pointer;
  const RegisterType type = VectorOf(access.area.element);
  const int64_t width = type.getWidth();
  if (stages_[0].is_alone) return writer_.Load(pointer, type);
  const std::string dist = access.kind == Kind::kRowStart   ? fmt::format("BRC_B{}", 8 * width)
                           : access.kind == Kind::kRowBlock ? "BRC_BLK"
                           : width == width_                ? ""
                           : width_ == 4 * width            ? "UNPK4"
                                                            : fmt::format("UNPK_B{}", 8 * width);
  return writer_.One("vlds", {pointer, writer_.Int(0)}, type, {{"dist", dist}});
}

void LoopWriter::Write(const Stage& stage, Value vector, const Trip& trip) {
  const Value pointer = Pointer(stage.write, trip.row, trip.col);
  Value mask = trip.mask;
  if (stage.kept_rows) {
    const Value is_within = writer_.createOrFold<arith::CmpIOp>(
        writer_.location, arith::CmpIPredicate::slt, trip.row, stage.kept_rows);
    const Value kept = writer_.createOrFold<arith::SelectOp>(writer_.location, is_within,
                                                             stage.kept_cols, writer_.Int(0));
    mask = writer_.One("pnot", {writer_.First(width_, writer_.Plus(kept, trip.col, -1)), mask});
  }
  if (stage.is_alone) return writer_.Store(vector, pointer, mask);
  const int64_t width = WidthOf(vector);
  const std::string dist = fmt::format("{}_B{}",
                                       stage.write.kind == Kind::kRowStart ? "1PT"
                                       : width == width_                   ? "NORM"
                                       : width_ == 4 * width               ? "PK4"
                                                                           : "PK",
                                       8 * width_);
  writer_.Op("vsts", {vector, pointer, writer_.Int(0), mask}, {}, {{"dist", dist}});
}

SmallVector<Value> LoopWriter::Body(const Trip& trip, ValueRange totals) {
  SmallVector<std::pair<const TileAccess*, Value>> held;
  SmallVector<Value> next;
  for (const Stage& stage : stages_) {
    writer_.location = stage.op->getLoc();
    const auto inputs = llvm::map_to_vector(stage.reads, [&](const TileAccess& read) {
      for (const auto& [known, vector] : llvm::reverse(held)) {
        if (read.kind != Kind::kAny && AreSame(*known, read, stage.rows))
          return writer_.As(vector, VectorOf(read.area.element));
      }
      return held.emplace_back(&read, Read(read, trip)).second;
    });
    const Value result = stage.compute(trip, inputs);
    if (!stage.folds.empty()) {
      const Value total = totals[next.size()];
      next.push_back(writer_.One(
          "vsel",
          {writer_.One("v" + stage.folds.str(), {total, result, trip.mask}), total, trip.mask}));
      continue;
    }
    held.emplace_back(&stage.write, result);
    if (stage.stores) Write(stage, result, trip);
  }
  return next;
}

SmallVector<Value> LoopWriter::Identities() {
  SmallVector<Value> totals;
  for (const Stage& stage : stages_) {
    const Type element = stage.write.area.element;
    if (!stage.folds.empty())
      totals.push_back(writer_.Splat(
          stage.folds == "add" ? 0 : Extreme(ElementOf(element), stage.folds == "min"),
          VectorOf(element)));
  }
  return totals;
}

// Of no elements, a reduction writes nothing.
void LoopWriter::ByRows() {
  const Value rows =
      writer_.Do<arith::MulIOp>(rows_, writer_.Do<arith::MinSIOp>(cols_, writer_.Int(1)));
  writer_.Loop(Identities().empty() ? rows_ : rows, 1, {}, [&](Value row, ValueRange) {
    const auto totals = writer_.Loop(cols_, kRegisterBytes / width_, Identities(),
                                     [&](Value col, ValueRange so_far) {
                                       return Body({writer_, row, col, MaskAt(col)}, so_far);
                                     });
    const Trip whole = {writer_, row, {}, writer_.All(width_)};
    for (const auto [stage, total] : llvm::zip(
             llvm::make_filter_range(stages_, [](const Stage& x) { return !x.folds.empty(); }),
             totals))
      Write(stage, writer_.One("vc" + stage.folds.str(), {total, whole.mask}), whole);
    return SmallVector<Value>();
  });
}

void LoopWriter::ByColumns() {
  const Value cols =
      writer_.Do<arith::MulIOp>(cols_, writer_.Do<arith::MinSIOp>(rows_, writer_.Int(1)));
  writer_.Loop(cols, kRegisterBytes / width_, {}, [&](Value col, ValueRange) {
    const Value mask = MaskAt(col);
    const auto totals = writer_.Loop(rows_, 1, Identities(), [&](Value row, ValueRange so_far) {
      return Body({writer_, row, col, mask}, so_far);
    });
    Write(stages_[0], totals[0], {writer_, {}, col, mask});
    return SmallVector<Value>();
  });
}

}  // namespace

bool AreSame(const TileAccess& a, const TileAccess& b, Value rows) {
  return a.kind == b.kind && AreEqual(a.area.address, b.area.address) &&
         a.area.width() == b.area.width() &&
         (a.area.row_step == b.area.row_step || ConstantOf(rows) == 1);
}

void WriteLoop(Writer& writer, ArrayRef<Stage> stages) {
  writer.setInsertionPointToStart(
      &writer.create<VectorScopeOp>(writer.location).getRegion().emplaceBlock());
  LoopWriter loops(writer, stages);
  stages[0].write.kind == Kind::kTopRow ? loops.ByColumns() : loops.ByRows();
}

}  // namespace tileweave::pto
