#include "compiler/to_vpto/stages.h"

#include <map>

#include "compiler/ir/constants.h"
#include "compiler/ir/conversion.h"
#include "compiler/vpto/verify.h"

namespace tileweave::pto {
namespace {

using Kind = TileAccess::Kind;

// The ops for a function of tiles, one after another. A further operand joins at each binary one,
// and a `1` is the numerator of what comes before it.
StringRef StepsOf(StringRef function) {
  return llvm::StringSwitch<StringRef>(function)
      .Case("copy", "")
      .Case("log", "ln")
      .Case("recip", "1")
      .Case("rsqrt", "sqrt 1")
      .Case("expdif", "sub exp")
      .Case("addrelu", "add relu")
      .Case("addadd", "add add")
      .Case("subadd", "sub add")
      .Case("muladd", "mul add")
      .Default(function);
}

const Record* RecordFor(StringRef step, StringRef suffix, Type element) {
  const Record* record = FindRecord(fmt::format("v{}{}", step == "1" ? "div" : step, suffix));
  const bool fits = record && record->work == Work::kMap &&
                    (record->types.empty() || ElementIn(ElementOf(element), record->types));
  return fits ? record : nullptr;
}

// `operands` has a null for each of the stage's reads, and the scalars.
void Compute(Stage& stage, StringRef function, const SmallVector<Value, 3>& operands) {
  const Type element = stage.write.area.element;
  const RegisterType type = VectorOf(element);
  for (const StringRef step : Words(StepsOf(function)))
    NeedToLower(RecordFor(step, "", element) != nullptr,
                "VPTO has no instruction for that function and type");
  NeedToLower(
      llvm::all_of(stage.reads, [&](const TileAccess& x) { return x.area.element == element; }) &&
          (element.isIntOrFloat() || operands.size() == stage.reads.size()),
      "its operands differ in their types");
  stage.compute = [=](const Trip& trip, ArrayRef<Value> vectors) {
    Writer& writer = trip.writer;
    SmallVector<Value> rest;
    for (const Value scalar : llvm::reverse(operands)) {
      rest.push_back(scalar ? writer.ScalarFor(scalar, type) : vectors.back());
      vectors = vectors.drop_back(scalar ? 0 : 1);
    }
    const auto whole = [&](Value x) {
      return IsScalar(x.getType()) ? writer.One("vbr", x, type) : x;
    };
    Value result = whole(rest.pop_back_val());
    for (const StringRef step : Words(StepsOf(function))) {
      const Record* record = RecordFor(step, "", element);
      SmallVector<Value> inputs = {result};
      if (step == "1") {
        inputs = {writer.Splat(1, type), result};
      } else if (record->forms.contains("y:")) {
        const Value other = rest.pop_back_val();
        const Record* short_form = IsScalar(other.getType()) && !step.starts_with("sh")
                                       ? RecordFor(step, "s", element)
                                       : nullptr;
        inputs.push_back(short_form ? other
                         : step.starts_with("sh")
                             ? writer.As(whole(other), writer.Integers(type.getWidth(), true))
                             : whole(other));
        record = short_form ? short_form : record;
      }
      inputs.push_back(trip.MaskFor(result));
      result = writer.One(record->name, inputs);
    }
    return result;
  };
}

void Convert(Stage& stage, const Instruction& op) {
  const Type from = stage.reads[0].area.element, to = stage.write.area.element,
             middle = mlir::Float32Type::get(from.getContext());
  const internal::Narrowing narrowing = NarrowingOf(op);
  using enum internal::RoundTo;
  const std::map<internal::RoundTo, StringRef> letters = {{kNearestEven, "R"}, {kNearestAway, "A"},
                                                          {kDown, "F"},        {kUp, "C"},
                                                          {kZero, "Z"},        {kOdd, "O"}};
  const StringRef rounding =
      letters.at(ElementOf(to) == Element::kHiF8 ? kNearestAway : narrowing.round);
  SmallVector<Type, 2> path = {to};
  if (from.isInteger(32) && to.isF16()) path = {middle, to};
  NeedToLower(path.size() == 2 || (from.isF32() && to.isF32()) ||
                  ConversionOf(ElementOf(from), ElementOf(to)),
              "VPTO has no such conversion");
  const Element source = ElementOf(from), target = ElementOf(to);
  const bool may_saturate = ConversionOf(source, target).value_or("").contains("sat"),
             is_real = !IsInteger(source) && !IsInteger(target) && !IsPair(target),
             loses_sign = IsInteger(source) && !IsUnsigned(source) && IsUnsigned(target);
  NeedToLower(!narrowing.saturate || may_saturate || !(is_real || loses_sign),
              "VPTO does not saturate that conversion");
  stage.compute = [=](const Trip& trip, ArrayRef<Value> vectors) {
    Writer& writer = trip.writer;
    const Value x = vectors[0], mask = trip.MaskFor(x);
    if (from == to) return writer.One("vtrc", {x, mask}, {}, {{"rnd", rounding}});
    const auto converted = [&](StringRef saturation) {
      Value y = x;
      for (const Type next : path) {
        const StringRef needs = ConversionOf(ElementOf(y.getType()), ElementOf(next)).value_or("");
        const int64_t change = std::abs(WidthOf(y) - Bytes(ElementOf(next)));
        y = writer.One("vcvt", {y, trip.MaskFor(y)}, VectorOf(next),
                       {{"rnd", needs.contains("rnd") ? rounding : ""},
                        {"sat", needs.contains("sat") ? saturation : ""},
                        {"part", change == 3  ? "P0"
                                 : change > 0 ? "EVEN"
                                              : ""}});
      }
      return y;
    };
    const Value y = converted(narrowing.saturate ? "SAT" : "NOSAT");
    if (!narrowing.saturate || !is_real) return y;
    // That has made each NaN a zero.
    const RegisterType words = writer.Integers(WidthOf(x), true);
    const Value is_number = writer.One("vcmp", {x, x, mask}, mask.getType(), {{"cmp", "eq"}});
    return writer.As(
        writer.One("vsel", {writer.As(y, words), writer.As(converted("NOSAT"), words), is_number}),
        y.getType());
  };
}

class Planner {
 public:
  Planner(Writer& writer, const Instruction& op)
      : writer_(writer), op_(op), dst_(AreaOf(writer, op["dst"])) {
    stage_ = {op.op(), dst_.rows, dst_.cols, {}, {dst_}};
  }
  SmallVector<Stage, 1> Plan();

 private:
  Area Of(StringRef slot) { return AreaOf(writer_, op_[slot]); }
  Stage Copy(Area from, Area to, Value rows, Value cols);
  void Broadcast();
  void Reduce();
  void Gather();
  SmallVector<Stage, 1> FillPad();

  Writer& writer_;
  const Instruction& op_;
  Area dst_;
  Stage stage_;
};

Stage Planner::Copy(Area from, Area to, Value rows, Value cols) {
  Stage copy = {op_.op(), rows, cols, {{from}}, {to}};
  Compute(copy, "copy", {Value()});
  copy.is_alone = std::min(KnownMultiple(from.address), KnownMultiple(to.address)) < kBlockBytes;
  return copy;
}

void Planner::Broadcast() {
  const bool by_row = op_.Is(Family::kRowBroadcast);
  const auto line = [&](StringRef slot) {
    const bool is_block =
        by_row && slot != "src" && op_.Tile(slot)->IsRowMajor() && ConstantOf(dst_.cols) != 1;
    stage_.is_dense |= is_block;
    return TileAccess{Of(slot), is_block ? Kind::kRowBlock
                                : by_row ? Kind::kRowStart
                                         : Kind::kTopRow};
  };
  NeedToLower(dst_.col_step == dst_.width(), "its result is column-major");
  if (op_["src"]) {
    stage_.reads = {line("src")};
  } else if (by_row && !op_.Tile("src0")->IsRowMajor()) {
    stage_.reads = {line("src0"), {Of("src1")}};
  } else {
    NeedToLower(!by_row || !op_.Tile("src1")->IsRowMajor() || AreEqual(Of("src0").cols, dst_.cols),
                "only its valid shapes tell which operand is spread");
    stage_.reads = {{Of("src0")}, line("src1")};
  }
  Compute(stage_, op_.spec().function, SmallVector<Value, 3>(stage_.reads.size()));
}

void Planner::Reduce() {
  const Area src = Of("src");
  const bool by_row = op_.Is(Family::kRowReduce);
  stage_ = {
      op_.op(), src.rows, src.cols, {{src}}, {dst_, by_row ? Kind::kRowStart : Kind::kTopRow}};
  Compute(stage_, "copy", {Value()});
  stage_.folds = op_.spec().function;
  NeedToLower(llvm::is_contained(Words("add max min"), stage_.folds) &&
                  ElementIn(ElementOf(src.element), "i32 f16 f32") && src.col_step == src.width(),
              "VPTO has no such reduction");
  stage_.is_dense = true;
  stage_.is_alone = !by_row;
}

// A transpose is a gather down a column.
void Planner::Gather() {
  const Area src = Of("src");
  const int64_t width = src.width();
  const bool transposes = op_.Is(Family::kTranspose);
  NeedToLower(width > 1 && src.col_step == width && dst_.col_step == width &&
                  (transposes ? width == 4 || src.end - src.begin <= 2 * 65536
                              : op_["indices"] && Of("indices").width() == width &&
                                    op_.op()->getNumResults() == 0),
              "a gather needs indices that are as wide as its elements");
  stage_.reads = {{src, Kind::kAny}};
  stage_.is_dense = true;
  if (!transposes) stage_.reads.push_back({Of("indices")});
  if (transposes) std::tie(stage_.rows, stage_.cols) = std::tie(src.cols, src.rows);
  stage_.compute = [=, type = VectorOf(dst_.element)](const Trip& trip, ArrayRef<Value> inputs) {
    Writer& writer = trip.writer;
    if (!transposes)
      return writer.One("vgather2",
                        {inputs[0], writer.As(inputs[1], writer.Integers(width)), trip.mask}, type);
    const Value first =
        writer.Moved(inputs[0], writer.Plus(trip.row, trip.col, src.row_step / width));
    return writer.One(
        "vgather2",
        {first, writer.With("vmuls", writer.Iota(width), src.row_step / width), trip.mask}, type);
  };
}

SmallVector<Stage, 1> Planner::FillPad() {
  const Area src = Of("src");
  const Pad pad = op_.Tile("dst")->pad;
  NeedToLower(dst_.element.isIntOrFloat() && dst_.col_step == dst_.width(),
              "its padding has no such type or order");
  Compute(
      stage_, "copy",
      {writer_.Number(pad == Pad::kZero ? 0 : Extreme(ElementOf(dst_.element), pad == Pad::kMax),
                      dst_.element)});
  stage_.cols = writer_.Int(op_.Tile("dst")->cols);
  stage_.is_alone = true;
  std::tie(stage_.kept_rows, stage_.kept_cols) = std::tie(src.rows, src.cols);
  return {Copy(src, dst_, src.rows, src.cols), stage_};
}

SmallVector<Stage, 1> Planner::Plan() {
  const auto least = [&](Value a, Value b) { return writer_.Do<arith::MinSIOp>(a, b); };
  NeedToLower(!op_["fp"] && !op_["preQuantScalar"] && !op_["src0Idx"],
              "it converts or counts on the way");
  switch (op_.family()) {
    case Family::kElementwise: {
      SmallVector<Value, 3> operands;
      for (const SlotSpec& slot : op_.spec().slots) {
        if (slot.role == Role::kScratch || slot.role == Role::kWrite) continue;
        operands.push_back(op_.Tile(slot.name) ? Value() : op_[slot.name]);
        if (!operands.back()) stage_.reads.push_back({Of(slot.name)});
      }
      Compute(stage_, op_.spec().function, operands);
      break;
    }
    case Family::kConvert:
      stage_.reads = {{Of("src")}};
      Convert(stage_, op_);
      break;
    case Family::kRowBroadcast:
    case Family::kColBroadcast:
      Broadcast();
      break;
    case Family::kRowReduce:
    case Family::kColReduce:
      Reduce();
      break;
    case Family::kGather:
    case Family::kTranspose:
      Gather();
      break;
    case Family::kSequence:
      stage_.rows = least(dst_.rows, writer_.Int(1));
      stage_.is_dense = true;
      stage_.compute = [start = op_["start"], falls = op_.IsSet("descending"),
                        type = VectorOf(dst_.element)](const Trip& trip, ArrayRef<Value>) {
        Writer& writer = trip.writer;
        const Value first =
            writer.Plus(writer.Cast(start, writer.getIndexType()), trip.col, falls ? -1 : 1);
        return writer.As(
            writer.One("vci", writer.ScalarFor(first, type), writer.Integers(type.getWidth(), true),
                       {{"order", falls ? "DESC" : "ASC"}}),
            type);
      };
      break;
    case Family::kMove: {
      const Area src = Of("src");
      return {Copy(src, dst_, least(src.rows, dst_.rows), least(src.cols, dst_.cols))};
    }
    case Family::kExtract:
    case Family::kInsert: {
      Area src = Of("src");
      Area& whole = op_.Is(Family::kExtract) ? src : dst_;
      const Area part = op_.Is(Family::kExtract) ? dst_ : src;
      whole.address = writer_.Plus(writer_.Plus(whole.address, op_["row"], whole.row_step),
                                   op_["col"], whole.col_step);
      return {Copy(src, dst_, part.rows, part.cols)};
    }
    case Family::kConcat: {
      const Area left = Of("src0"), right = Of("src1");
      Area rest = dst_;
      rest.address = writer_.Plus(rest.address, left.cols, rest.col_step);
      return {Copy(left, dst_, dst_.rows, left.cols), Copy(right, rest, dst_.rows, right.cols)};
    }
    case Family::kFillPad:
      return FillPad();
    default:
      NeedToLower(false, "it has no lowering");
  }
  return {stage_};
}

}  // namespace

SmallVector<Stage, 1> StagesOf(Writer& writer, const Instruction& op) {
  NeedToLower(op.Tile("dst") != nullptr, "it has no lowering");
  SmallVector<Stage, 1> stages = Planner(writer, op).Plan();
  for (Stage& stage : stages) {
    // Registers run along whatever lies side by side.
    if (stage.folds.empty() && stage.write.area.col_step != stage.write.area.width()) {
      NeedToLower(!stage.is_dense, "its result is column-major");
      std::swap(stage.rows, stage.cols);
      stage.write.area = stage.write.area.Transposed();
      for (TileAccess& read : stage.reads) read.area = read.area.Transposed();
    }
    for (const TileAccess& read : stage.reads)
      NeedToLower(read.kind == Kind::kRowStart || read.area.col_step == read.area.width(),
                  "its tiles differ in their order");
  }
  return stages;
}

}  // namespace tileweave::pto
