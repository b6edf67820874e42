#include "compiler/to_vpto/vmi.h"
#include "compiler/vpto/verify.h"

namespace tileweave::pto {

void VmiLowering::Need(bool holds, StringRef what) const {
  Expect(holds, op_.op(), "it is lowered to VPTO only {}; `sim` runs it as it is", what);
}

void VmiLowering::Give(Parts parts, size_t result) {
  const RegisterType type = Logical(op_.op()->getResult(result));
  if (type.IsMask()) parts = Regrained(parts, PartType(type).getWidth(), type.getLanes());
  parts.resize(CountParts(type));
  for (Value& part : parts) part = As(part, PartType(type));
  parts_[op_.op()->getResult(result)] = parts;
}

Parts VmiLowering::Regrained(Parts masks, int64_t width, int64_t lanes) {
  while (WidthOf(masks[0]) != width) {
    const bool widens = WidthOf(masks[0]) < width;
    const RegisterType type =
        MaskOf(getContext(), widens ? WidthOf(masks[0]) * 2 : WidthOf(masks[0]) / 2);
    const auto half = [&](StringRef name, size_t from, bool upper) {
      return One(name, masks[from], type, {{"part", upper ? "HIGHER" : "LOWER"}});
    };
    Parts next;
    for (size_t k = 0; std::ssize(next) * type.getLanes() < lanes; ++k) {
      next.push_back(widens ? half("punpack", k / 2, k % 2 != 0) : half("ppack", 2 * k, false));
      if (!widens && 2 * k + 1 < masks.size())
        next[k] = One("por", {next[k], half("ppack", 2 * k + 1, true), All(type.getWidth())});
    }
    masks = next;
  }
  return masks;
}

Value VmiLowering::RunOf(int64_t width, int64_t part, int64_t run) {
  const int64_t count = kRegisterBytes / width, first = part * count / run % count;
  Need(run % count == 0 || llvm::isPowerOf2_64(run),
       "if a group is whole registers, or a power of two");
  return run >= count ? Splat(first, Integers(width))
                      : With("vadds", With("vshrs", Iota(width), llvm::Log2_64(run)), first);
}

Value VmiLowering::PlaceInRun(int64_t width, int64_t part, int64_t run) {
  const int64_t count = kRegisterBytes / width;
  Need(run % count == 0 || llvm::isPowerOf2_64(run),
       "if a group is whole registers, or a power of two");
  return run >= count ? Iota(width, part * count % run) : With("vand", Iota(width), run - 1);
}

// It is cheaper to make such a mask anew at each width than to convert it.
Parts VmiLowering::MakeMask(const RegisterOp& maker, int64_t width) {
  const int64_t lanes = maker.Vector().getLanes(), count = kRegisterBytes / width,
                run = lanes / std::max<int64_t>(maker.Groups(), 1);
  const Pattern pattern = PatternNamed(maker.Text("pattern"), lanes).value_or(Pattern{0, 1});
  Need(pattern.step == 1, "with a pattern of leading lanes");
  const Value active = Do<arith::MinSIOp>(
      Do<arith::MaxSIOp>(maker["count"] ? maker["count"] : Int(pattern.count), Int(0)), Int(run));
  Parts masks;
  for (int64_t first = 0; first < lanes; first += count) {
    if (run == lanes || run % count == 0) {
      masks.push_back(First(width, Plus(active, -(first % run))));
    } else {
      const Value places = PlaceInRun(width, 0, run), all = First(width, Int(lanes - first));
      masks.push_back(One("vcmps", {places, ScalarFor(active, places.getType()), all},
                          all.getType(), {{"cmp", "lt"}}));
    }
  }
  return masks;
}

Parts VmiLowering::MaskAt(Value mask, int64_t width, int64_t lanes) {
  const RegisterOp maker(mask ? mask.getDefiningOp() : nullptr);
  if (maker && (maker.work() == Work::kLeadingLanes || maker.work() == Work::kPattern))
    return MakeMask(maker, width);
  if (mask) return Regrained(parts_.lookup(mask), width, lanes);
  Parts masks;
  for (int64_t first = 0; first < lanes; first += kRegisterBytes / width)
    masks.push_back(First(width, Int(lanes - first)));
  return masks;
}

// Wider ones keep their value, and narrower ones their low bits.
Parts VmiLowering::Resized(Parts integers, int64_t width, int64_t lanes) {
  while (WidthOf(integers[0]) != width) {
    const bool widens = WidthOf(integers[0]) < width;
    Parts next;
    for (size_t k = 0; next.empty() || std::ssize(next) * kRegisterBytes < lanes * WidthOf(next[0]);
         ++k) {
      next.push_back(widens
                         ? Widened(integers[k / 2], k % 2)
                         : Narrowed(integers[2 * k],
                                    2 * k + 1 < integers.size() ? integers[2 * k + 1] : Value()));
    }
    integers = next;
  }
  return integers;
}

void VmiLowering::Lanewise() {
  const RegisterType vector = op_.Vector();
  RegisterType type = PartType(vector);
  const int64_t width = type.getWidth(), lanes = vector.getLanes();
  const StringRef own = op_.record().name.drop_front(4);
  const std::string name = vector.IsMask()     ? "p" + op_.function().str()
                           : own == "muli"     ? "vmul"
                           : own == "cmpf"     ? "vcmp"
                           : own == "compress" ? "vsqz"
                                               : own.str();
  Need(CountParts(vector) == 1 || (op_.work() != Work::kPermute && op_.work() != Work::kSqueeze),
       "within one register");
  const bool only_moves = op_.work() == Work::kSelect || op_.work() == Work::kPermute;
  if (only_moves || op_.work() == Work::kWideProduct)
    type = Integers(width, !IsUnsigned(ElementOf(vector)) && !only_moves);
  SmallVector<Parts, 2> results(op_.op()->getNumResults());
  const RegisterType predicate = MaskOf(getContext(), width);
  const auto types = llvm::map_to_vector(op_.op()->getResults(), [&](Value x) -> Type {
    return Logical(x).IsMask() ? predicate : type;
  });
  for (int64_t k = 0; k < CountParts(vector); ++k) {
    SmallVector<Value> operands;
    for (const FormField& field : FormsOf(*FindRecord(name))[0].operands) {
      if (field.is_word) continue;
      const Value given = op_[field.name];
      operands.push_back(
          field.kind == "M"   ? MaskAt(given, width, lanes)[k]
          : field.kind == "S" ? ScalarFor(given, type)
          : field.kind == "i16"
              ? given
              : As(Of(field.name)[k], field.kind == "I" ? Integers(width, !only_moves) : type));
    }
    const auto write = [&](StringRef relation) {
      return Op(name, operands, types, {{"cmp", relation}});
    };
    if (name == "vabs" && type.getElementType().isBF16()) {
      results[0].push_back(
          One("vand", {As(operands[0], Integers(2)), Splat(0x7FFF, Integers(2)), operands[1]}));
    } else if (op_.Text("cmp") == "one") {
      results[0].push_back(
          One("por", {write("lt")->getResult(0), write("gt")->getResult(0), operands.back()}));
    } else {
      for (const auto [parts, result] :
           llvm::zip(results, write(op_.Text("cmp").ltrim('o'))->getResults()))
        parts.push_back(result);
    }
  }
  for (const auto [index, parts] : llvm::enumerate(results)) Give(parts, index);
}

// It converts at the wider of the two widths, with the narrower elements in the low bytes of those
// lanes.
void VmiLowering::Convert() {
  const RegisterType from = op_.Vector(), to = Result();
  const int64_t lanes = from.getLanes(), width = std::max(from.getWidth(), to.getWidth());
  const Element source = from.LaneElement(), target = to.LaneElement();
  const bool saturates = op_.Text("saturate") == "SAT";
  if (IsInteger(source) && IsInteger(target)) {
    Parts parts = Of("x");
    for (Value& part : parts) {
      if (saturates && Extreme(source, true) > Extreme(target, true))
        part = With("vmins", part, Extreme(target, true));
      if (saturates && Extreme(source, false) < Extreme(target, false))
        part = With("vmaxs", part, Extreme(target, false));
    }
    return Give(Resized(parts, to.getWidth(), lanes));
  }
  const auto physical = [&](RegisterType type) {
    if (isa<Bf16PairType>(type.getElementType())) return VectorOf(getBF16Type());
    return IsInteger(ElementOf(type)) && type.getWidth() > 1
               ? Integers(type.getWidth(), !IsUnsigned(ElementOf(type)))
               : PartType(type);
  };
  const auto spread = [&](StringRef name) {
    return Resized(
        llvm::map_to_vector<4>(Of(name), [&](Value x) { return As(x, Integers(from.getWidth())); }),
        width, lanes);
  };
  const RegisterType given = physical(from), wanted = physical(to);
  const bool is_quarter =
      IsPair(source) || IsPair(target) || std::abs(from.getWidth() - to.getWidth()) == 3;
  const StringRef needs = ConversionOf(ElementOf(given), ElementOf(wanted)).value_or(""),
                  rounding = op_.Text("rounding");
  const Parts x = spread("x"), y = op_["y"] ? spread("y") : Parts(),
              masks = MaskAt(op_["mask"], width, lanes);
  Parts parts;
  for (size_t k = 0; k < x.size(); ++k) {
    // Both halves of a pair of BF16 must be active.
    const Value mask =
        IsPair(target) ? All(2) : As(masks[k], MaskOf(getContext(), given.getWidth()));
    parts.push_back(As(!y.empty() ? One("vexpdif", {As(x[k], given), As(y[k], given), mask}, wanted,
                                        {{"part", "EVEN"}})
                                  : One("vcvt", {As(x[k], given), mask}, wanted,
                                        {{"rnd", !needs.contains("rnd") ? ""
                                                 : rounding.empty()     ? "R"
                                                                        : rounding},
                                         {"sat", !needs.contains("sat") ? ""
                                                 : saturates            ? "SAT"
                                                                        : "NOSAT"},
                                         {"part", is_quarter                              ? "P0"
                                                  : given.getWidth() != wanted.getWidth() ? "EVEN"
                                                                                          : ""}}),
                       Integers(width)));
  }
  Give(Resized(parts, to.getWidth(), lanes));
}

void VmiLowering::Reduce() {
  const RegisterType to = Result();
  const int64_t lanes = op_.Vector().getLanes(), run = lanes / to.getLanes();
  const RegisterType type = PartType(to);
  const int64_t width = type.getWidth(), count = type.getLanes();
  const Parts x = Resized(Of("x"), width, lanes), masks = MaskAt(op_["mask"], width, lanes);
  const bool widens = op_.function() == "add" && IsInteger(ElementOf(type)) && width < 4,
             by_blocks = run * width == kBlockBytes && x.size() == 1;
  const std::string function = op_.function().str();
  if (by_blocks) return Give({One("vcg" + function, {As(x[0], type), masks[0]})});
  Parts parts(CountParts(to), Splat(0, Integers(width)));
  for (int64_t g = 0; g < to.getLanes(); ++g) {
    Value total;
    for (int64_t k = g * run / count; k * count < (g + 1) * run; ++k) {
      const Value mask =
          One("pand",
              {masks[k], masks[k], Between(width, g * run - k * count, (g + 1) * run - k * count)});
      const Value own = As(One("vc" + function, {As(x[k], type), mask},
                               widens ? Integers(2 * width, !IsUnsigned(ElementOf(type))) : type),
                           type);
      total = total ? One("v" + function, {total, own, First(width, Int(1))}) : own;
    }
    const Value placed =
        One("vdup", {As(total, Integers(width)), Between(width, g % count, g % count + 1)}, {},
            {{"position", "LOWEST"}});
    parts[g / count] = One("vor", {parts[g / count], placed, All(width)});
  }
  Give(parts);
}

void VmiLowering::Broadcast() {
  const RegisterType type = PartType(Result());
  const int64_t run = Result().getLanes() / std::max<int64_t>(op_.Groups(), 1),
                width = type.getWidth();
  Parts parts;
  for (int64_t k = 0; k < CountParts(Result()); ++k) {
    parts.push_back(
        IsScalar(op_["x"].getType()) ? One("vbr", ScalarFor(op_["x"], type), type)
        : op_.Groups() < 2
            ? One("vdup", {Of("x")[0], All(width)}, {}, {{"position", "LOWEST"}})
            : One("vselr", {As(Of("x")[k / run], Integers(width)), RunOf(width, k, run)}));
  }
  Give(parts);
}

void VmiLowering::Count() {
  const RegisterType type = PartType(Result());
  const bool is_integer = IsInteger(ElementOf(type)), falls = op_.Text("order") == "DESC";
  const int64_t lanes = Result().getLanes(), run = lanes / std::max<int64_t>(op_.Groups(), 1),
                width = type.getWidth();
  const Value first = ScalarFor(op_["x"], type);
  Parts parts;
  for (int64_t k = 0; k < CountParts(Result()); ++k) {
    if (run == lanes || run % type.getLanes() == 0) {
      const Value step = Number(k * type.getLanes() % run * (falls ? -1 : 1), first.getType());
      parts.push_back(
          One("vci", is_integer ? Do<arith::AddIOp>(first, step) : Do<arith::AddFOp>(first, step),
              is_integer ? Integers(width, true) : type, {{"order", falls ? "DESC" : "ASC"}}));
      continue;
    }
    Value places = As(PlaceInRun(width, k, run), is_integer ? type : Integers(width, true));
    if (!is_integer) places = One("vcvt", {places, All(width)}, type, {{"rnd", "R"}});
    parts.push_back(One(falls ? "vsub" : "vadd", {One("vbr", first, type), places, All(width)}));
  }
  Give(parts);
}

// Each run of equal lanes is chosen by a mask.
void VmiLowering::Constant() {
  const RegisterType type = PartType(Result());
  const int64_t width = type.getWidth(), count = type.getLanes();
  const auto bits = llvm::map_to_vector(
      op_.op()->getAttrOfType<mlir::DenseElementsAttr>("value").getValues<Attribute>(),
      [](Attribute each) {
        const auto real = dyn_cast<mlir::FloatAttr>(each);
        return (real ? real.getValue().bitcastToAPInt() : cast<mlir::IntegerAttr>(each).getValue())
            .getZExtValue();
      });
  Parts parts(CountParts(Result()), type.IsMask() ? First(width, Int(0)) : Value());
  for (int64_t begin = 0, end = 0; begin < std::ssize(bits); begin = end) {
    ++end;
    while (end < std::ssize(bits) && end % count != 0 && bits[end] == bits[begin]) ++end;
    Value& part = parts[begin / count];
    const Value run = Between(width, begin % count, begin % count + end - begin),
                value = Splat(bits[begin], Integers(width));
    if (!type.IsMask()) part = part ? One("vsel", {value, part, run}) : value;
    if (type.IsMask() && bits[begin] != 0) part = One("por", {part, run, All(width)});
  }
  Give(parts);
}

void VmiLowering::Histogram() {
  Parts bins = Of("acc");
  const Parts masks = MaskAt(op_["mask"], 1, Logical(op_["x"]).getLanes());
  for (const auto [half, part] : llvm::enumerate(bins)) {
    for (const auto [x, mask] : llvm::zip(Of("x"), masks))
      part = One(op_.function() == "plain" ? "dhistv2" : "chistv2",
                 {part, x, mask, Int(half, getI32Type())});
  }
  Give(bins);
}

std::array<Parts, 2> VmiLowering::Woven(const Parts& x, const Parts& y, int64_t lanes, bool zips) {
  const int64_t width = WidthOf(x[0]), count = kRegisterBytes / width;
  Need(lanes % count == 0 || 2 * lanes <= count, "for whole registers, or at most half of one");
  const auto both = [&](Value a, Value b) {
    return Op(zips ? "vintlv" : "vdintlv", {a, b}, {a.getType(), a.getType()})->getResults();
  };
  const auto shifted = [&](Value vector, int64_t by) {
    return One("vselr", {vector, With("vand", Iota(width, by), count - 1)});
  };
  if (lanes < count && zips) {
    const Value woven = both(x[0], y[0])[0];
    return {{{woven}, {shifted(woven, lanes)}}};
  }
  Parts stream =
      lanes < count ? Parts(2, One("vsel", {x[0], shifted(y[0], -lanes), First(width, Int(lanes))}))
                    : x;
  llvm::append_range(stream, y);
  std::array<Parts, 2> results;
  for (size_t k = 0; k < x.size(); ++k) {
    for (const mlir::OpResult half :
         zips ? both(x[k], y[k]) : both(stream[2 * k], stream[2 * k + 1]))
      results[zips ? (2 * k + half.getResultNumber()) / x.size() : half.getResultNumber()]
          .push_back(half);
  }
  return results;
}

void VmiLowering::Interleave() {
  Need(op_["y"] != nullptr, "as vintlv and vdintlv");
  for (const auto [index, parts] :
       llvm::enumerate(Woven(Of("x"), Of("y"), Result().getLanes(), op_.function() == "zip")))
    Give(parts, index);
}

void VmiLowering::Run() {
  Need(op_.Text("pmode") != "merge" || op_.work() == Work::kSelect,
       "with pmode = \"zero\", since nothing says what else its lanes keep");
  switch (op_.work()) {
    case Work::kConvert:
      return Convert();
    case Work::kReduce:
      return Reduce();
    case Work::kBroadcast:
      return Broadcast();
    case Work::kIota:
      return Count();
    case Work::kConstant:
      return Constant();
    case Work::kHistogram:
      return Histogram();
    case Work::kInterleave:
      return Interleave();
    case Work::kLoad:
      return LoadVector();
    case Work::kStore:
      return StoreVector();
    case Work::kBitcast:
      return Give(Of("x"));
    case Work::kPattern:
    case Work::kLeadingLanes:
      return Give(MakeMask(op_, PartType(Result()).getWidth()));
    case Work::kScan: {
      Need(CountParts(Result()) == 1, "within one register");
      const int64_t width = Result().getWidth();
      return Give({One("vusqz", {Splat(0, Integers(width, true)),
                                 MaskAt(op_["mask"], width, Result().getLanes())[0]})});
    }
    case Work::kIndexed:
      Need(op_.function() == "elements", "with indices of elements");
      return op_["x"] ? Scatter(Base(), Of("index"), Of("x"), op_.Vector().getLanes())
                      : Give(Gather(Base(), Of("index"), Result()));
    default:
      Expect(op_.work() < Work::kLayout && !op_.op()->hasAttr("indices"), op_.op(),
             "it is not lowered to VPTO, as VMI's manual does not have it");
      return Lanewise();
  }
}

}  // namespace tileweave::pto
