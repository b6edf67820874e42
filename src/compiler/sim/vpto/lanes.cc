#include "compiler/sim/vpto/lanes.h"

#include <cmath>

#include "compiler/vpto/verify.h"

namespace tileweave::pto {
namespace {

using internal::RoundTo;

RoundTo RoundingOf(const RegisterOp& op) {
  const StringRef mode = op.Text(op.is_logical() ? "rounding" : "rnd");
  Expect(mode != "H", op.op(), "what the rounding H does is not published, so it is not simulated");
  return mode.empty() ? RoundTo::kNearestEven
                      : static_cast<RoundTo>(StringRef("RAFCZO").find(mode));
}

bool Holds(StringRef relation, double x, double y) {
  if (relation.consume_front("o") && std::isunordered(x, y)) return false;
  return relation == "ne" ? x != y
                          : (x == y && relation.contains('e')) || (x < y && relation[0] == 'l') ||
                                (x > y && relation[0] == 'g');
}

class Lanes {
 public:
  Lanes(const RegisterOp& op, LaneOperands operand)
      : op_(op), operand_(operand), x_(operand("x")), mask_(operand("mask")) {
    for (const Type type : op.op()->getResultTypes()) {
      if (isa<RegisterType>(type)) results.emplace_back(type);
    }
  }

  void Map();
  void Carry();
  void WideProduct();
  void Compare();
  void Select();
  void Reduce();
  void Scan();
  void Histogram();
  void Broadcast();
  void Iota();
  void Constant();
  void Convert();
  void Round();
  void Permute();
  void Interleave(ArrayRef<const Register*> inputs);
  void Squeeze();
  void Pack();
  void Unpack();
  void Leading();
  void MaskLogic();

  SmallVector<Register, 2> results;

 private:
  Register& out() { return results[0]; }
  bool IsActive(int64_t lane, int64_t lanes) const {
    return !mask_ || mask_->IsActive(lane, lanes);
  }
  uint8_t MaskTag(int64_t lane, int64_t lanes) const {
    return mask_ ? mask_->tags[mask_->ByteFor(lane, lanes)] : 0;
  }
  // A scalar becomes an element of x, in as many lanes.
  Register Like(StringRef name, const Register& model) const;
  // Calls each(lane, tag) for the active lanes of x. Other lanes of the results stay 0.
  void EachActive(ArrayRef<const Register*> inputs,
                  llvm::function_ref<void(int64_t, uint8_t)> each);

  const RegisterOp& op_;
  LaneOperands operand_;
  const Register *x_, *mask_;
};

Register Lanes::Like(StringRef name, const Register& model) const {
  const Register* given = operand_(name);
  if (given != nullptr && isa<RegisterType>(op_[name].getType())) return *given;
  Register all(model.element, model.size());
  for (int64_t i = 0; given != nullptr && i < all.size(); ++i) all.Take(i, *given, 0);
  return all;
}

void Lanes::EachActive(ArrayRef<const Register*> inputs,
                       llvm::function_ref<void(int64_t, uint8_t)> each) {
  const int64_t lanes = inputs[0]->size();
  for (int64_t i = 0; i < lanes; ++i) {
    uint8_t tag = MaskTag(i, lanes);
    if (tag == 0 && !IsActive(i, lanes)) continue;
    for (const Register* input : inputs) tag = std::max(tag, input->Tag(i));
    each(i, tag);
  }
}

void Lanes::Map() {
  const internal::ScalarFunction& function = internal::FindScalarFunction(op_.function());
  const Register y = Like("y", *x_), z = Like("z", *x_);
  const bool is_integer = IsInteger(x_->element) || function.real == nullptr;
  const uint64_t kept = op_.Vector().IsMask() ? 1 : UINT64_MAX;
  EachActive({x_, &y, &z}, [&](int64_t i, uint8_t tag) {
    if (!is_integer)
      return out().Set(i, EncodeElement(function.real((*x_)[i], y[i], z[i]), x_->element), tag);
    // These may overflow 64 bits.
    const uint64_t a = x_->Bits(i), b = y.Bits(i);
    out().Set(
        i,
        kept & (op_.function() == "muladd" ? a * b + z.Bits(i)
                : op_.function() == "add"  ? a + b
                : op_.function() == "sub"  ? a - b
                : op_.function() == "mul"  ? a * b
                                           : function.integer(x_->Integer(i), y.Integer(i), 0)),
        tag);
  });
}

void Lanes::Carry() {
  const Register *y = operand_("y"), *carry = operand_("carry");
  const bool subtracts = op_.function() == "sub";
  EachActive({x_, y, carry ? carry : y}, [&](int64_t i, uint8_t tag) {
    const uint64_t sum = x_->Bits(i) + (subtracts ? ~y->Bits(i) & UINT32_MAX : y->Bits(i)) +
                         (carry ? carry->IsActive(i, x_->size()) : subtracts);
    out().Set(i, sum, tag);
    results[1].Set(i, sum >> 32, tag);
  });
}

void Lanes::WideProduct() {
  const Element element = ElementOf(op_.Vector());
  const Register x = x_->As(element), y = operand_("y")->As(element);
  EachActive({&x, &y}, [&](int64_t i, uint8_t tag) {
    const uint64_t product = static_cast<uint64_t>(x.Integer(i)) * y.Integer(i);
    out().Set(i, product, tag);
    results[1].Set(i, product >> 32, tag);
  });
}

void Lanes::Compare() {
  const Register y = Like("y", *x_);
  EachActive({x_, &y}, [&](int64_t i, uint8_t tag) {
    out().Set(i, Holds(op_.Text("cmp"), (*x_)[i], y[i]), tag);
  });
}

void Lanes::Select() {
  const Register& choice = *operand_("choice");
  for (int64_t i = 0, lanes = out().size(); i < lanes; ++i) {
    const Register& from = choice.IsActive(i, lanes) ? *x_ : *operand_("y");
    out().Set(i, from.Bits(i), std::max(from.Tag(i), choice.tags[choice.ByteFor(i, lanes)]));
  }
}

// Floats are folded in double, and so rounded once.
void Lanes::Reduce() {
  const StringRef name = op_.record().name;
  const internal::ScalarFunction& function = internal::FindScalarFunction(op_.function());
  const int64_t lanes = x_->size(), groups = name == "vcpadd" ? lanes / 2
                                             : name.starts_with("vcg")
                                                 ? 8
                                                 : std::max<int64_t>(op_.Groups(), 1);
  std::vector<double> folded(
      groups, op_.function() == "add" ? 0 : Extreme(x_->element, op_.function() == "min"));
  std::vector<uint8_t> tags(groups);
  EachActive({x_}, [&](int64_t i, uint8_t tag) {
    const int64_t group = i * groups / lanes;
    folded[group] = function.real(folded[group], (*x_)[i], 0);
    tags[group] = std::max(tags[group], tag);
  });
  for (int64_t g = 0; g < groups; ++g)
    out().Set(g, EncodeElement(folded[g], out().element), tags[g]);
  for (int64_t i = lanes - 1; i >= 0; --i) {
    const bool matches = IsActive(i, lanes) && ((*x_)[i] == folded[0] || std::isnan((*x_)[i]));
    if (results.size() == 2) results[1].Set(i, matches, tags[0]);
    if (matches && (name == "vcmax" || name == "vcmin")) out().Set(1, i, tags[0]);
  }
}

void Lanes::Scan() {
  uint8_t tag = 0;
  for (int64_t i = 0, count = 0; i < out().size(); ++i) {
    out().Set(i, count, tag);
    count += IsActive(i, out().size());
    tag = std::max(tag, MaskTag(i, out().size()));
  }
}

void Lanes::Histogram() {
  std::array<uint64_t, 256> counts = {};
  uint8_t worst = 0;
  EachActive({x_}, [&](int64_t i, uint8_t tag) {
    ++counts[x_->Bits(i)];
    worst = std::max(worst, tag);
  });
  if (op_.function() == "cumulative")
    std::partial_sum(counts.begin(), counts.end(), counts.begin());
  const Register& before = *operand_("acc");
  const int64_t first = op_["bin"] ? 128 * (operand_("bin")->Bits(0) & 1) : 0;
  for (int64_t i = 0; i < out().size(); ++i)
    out().Set(i, before.Bits(i) + counts[first + i], std::max(worst, before.Tag(i)));
}

void Lanes::Broadcast() {
  const int64_t first = op_.Text("position") == "HIGHEST" ? x_->size() - 1 : 0;
  const Register model = out();
  EachActive({&model}, [&](int64_t i, uint8_t tag) {
    const int64_t lane = first + i * op_.Groups() / out().size();
    out().Set(i, x_->Bits(lane), std::max(tag, x_->Tag(lane)));
  });
}

void Lanes::Iota() {
  const int64_t period = out().size() / std::max<int64_t>(op_.Groups(), 1);
  for (int64_t i = 0; i < out().size(); ++i) {
    const int64_t step = i % period * (op_.Text("order") == "DESC" ? -1 : 1);
    out().Set(i,
              IsInteger(out().element) ? x_->Bits(0) + step
                                       : EncodeElement((*x_)[0] + step, out().element),
              x_->Tag(0));
  }
}

void Lanes::Constant() {
  int64_t lane = 0;
  for (const Attribute each :
       op_.op()->getAttrOfType<mlir::DenseElementsAttr>("value").getValues<Attribute>()) {
    const auto real = dyn_cast<mlir::FloatAttr>(each);
    out().Set(lane++,
              (real ? real.getValue().bitcastToAPInt() : cast<mlir::IntegerAttr>(each).getValue())
                  .getZExtValue());
  }
}

void Lanes::Convert() {
  const Type target = op_.op()->getResult(0).getType();
  const bool packs = IsPair(out().element), unpacks = IsPair(x_->element);
  // A pair of FP4 stands for two of BF16.
  const Register x = packs ? x_->As(Element::kU32) : *x_, y = Like("y", *x_);
  Register result = unpacks ? out().As(Element::kU32) : out();
  const bool from_float = !IsInteger(x.element), to_float = !IsInteger(result.element);
  const Element from = to_float && !from_float && !packs && x.width() > 1 ? ElementOf(op_.Vector())
                                                                          : x.element,
                to = from_float && !unpacks && result.width() > 1 ? ElementOf(target)
                                                                  : result.element;
  const StringRef saturation = op_.Text(op_.is_logical() ? "saturate" : "sat");
  const Narrowing narrowing = {
      RoundingOf(op_),
      saturation == "SAT" || packs ||
          (saturation.empty() && x.element == Element::kF16 && to == Element::kI32)};
  const StringRef name = op_.Text("part");
  const int64_t count = std::min(x.size(), result.size()), part = name == "ODD" ? 1
                                                                  : name.starts_with("P")
                                                                      ? name[1] - '0'
                                                                      : 0;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t source = x.size() == count ? i : i * (x.size() / count) + part,
                  lane = result.size() == count ? i : i * (result.size() / count) + part;
    if (!IsActive(source, x.size()) && MaskTag(source, x.size()) == 0) continue;
    uint64_t bits = 0;
    if (packs || unpacks) {
      for (const int half : {0, 1}) {
        const double value =
            packs ? DecodeElement(x.Bits(source) >> 16 * half & 0xFFFF, Element::kBf16)
                  : DecodeElement(x.Bits(source) >> 4 * half & 15, from);
        bits |= EncodeElement(value, packs ? to : Element::kBf16, narrowing)
                << (packs ? 4 : 16) * half;
      }
    } else {
      const double value = internal::FindScalarFunction(op_.function())
                               .real(DecodeElement(x.Bits(source), from), y[source], 0);
      bits = EncodeElement(narrowing.saturate && std::isnan(value) ? 0 : value, to, narrowing);
    }
    result.Set(lane, bits, std::max({x.Tag(source), y.Tag(source), MaskTag(source, x.size())}));
  }
  out() = result.As(out().element);
}

void Lanes::Round() {
  EachActive({x_}, [&](int64_t i, uint8_t tag) {
    out().Set(i, EncodeElement(RoundToInteger((*x_)[i], RoundingOf(op_)), x_->element), tag);
  });
}

void Lanes::Permute() {
  const Register* index = operand_("index");
  const auto fixed = op_.op()->getAttrOfType<mlir::DenseI64ArrayAttr>("indices");
  for (int64_t i = 0; i < out().size(); ++i) {
    const int64_t lane = index ? index->Bits(i) % x_->size() : fixed[i];
    out().Set(i, x_->Bits(lane), std::max<uint8_t>(x_->Tag(lane), index ? index->Tag(i) : 0));
  }
}

// The inputs are one stream, or channels that make one, and so are the results.
void Lanes::Interleave(ArrayRef<const Register*> inputs) {
  if (mask_ != nullptr) inputs = inputs.drop_back();
  const int64_t size = inputs[0]->size(), own = out().size(),
                ways = std::max(inputs.size(), results.size());
  for (int64_t k = 0; k < size * std::ssize(inputs); ++k) {
    if (op_.function() == "zip") {
      results[k / own].Take(k % own, *inputs[k % ways], k / ways);
    } else {
      results[k % ways].Take(k / ways, *inputs[k / size], k % size);
    }
  }
}

void Lanes::Squeeze() {
  int64_t count = 0;
  EachActive({x_}, [&](int64_t i, uint8_t tag) { out().Set(count++, x_->Bits(i), tag); });
}

void Lanes::Pack() {
  const Register narrow = x_->As(op_.Vector().IsMask() ? Element::kU8 : out().element);
  Register result = out().As(narrow.element);
  const int64_t half = narrow.size() / 2;
  for (int64_t i = 0; i < half; ++i)
    result.Take(i + half * (op_.Text("part") == "HIGHER"), narrow, 2 * i);
  out() = result.As(out().element);
}

void Lanes::Unpack() {
  const Register narrow = x_->As(op_.Vector().IsMask() ? Element::kU8 : x_->element);
  Register result = out().As(UnsignedOf(2 * narrow.width()));
  const bool is_upper = op_["half"] ? operand_("half")->Bits(0) != 0 : op_.Text("part") == "HIGHER";
  for (int64_t i = 0; i < result.size(); ++i) {
    const int64_t lane = i + result.size() * is_upper;
    result.Set(i,
               op_.function() == "signed"
                   ? llvm::SignExtend64(narrow.Bits(lane), 8 * narrow.width())
                   : narrow.Bits(lane),
               narrow.Tag(lane));
  }
  out() = result.As(out().element);
}

void Lanes::Leading() {
  const Register *count = operand_("count"), *trip = operand_("trip");
  const int64_t lanes = out().size(), period = lanes / std::max<int64_t>(op_.Groups(), 1);
  // VPTO's counts have no sign.
  const Pattern pattern =
      !count ? PatternNamed(op_.Text("pattern"), lanes).value_or(Pattern{0, 1})
             : Pattern{op_.is_logical()
                           ? count->Integer(0)
                           : static_cast<int64_t>(count->Bits(0) & UINT32_MAX) -
                                 (trip ? static_cast<int64_t>(trip->Bits(0) & 0xFFFF) * lanes : 0),
                       1};
  for (int64_t i = 0; i < lanes; ++i)
    out().Set(i, i % period < pattern.count && i % pattern.step == 0, count ? count->Tag(0) : 0);
}

void Lanes::MaskLogic() {
  const Register *y = op_["y"] ? operand_("y") : x_, *gate = mask_ ? mask_ : operand_("choice");
  for (size_t i = 0; i < out().bytes.size(); ++i) {
    const int64_t a = x_->bytes[i], b = y->bytes[i];
    out().bytes[i] =
        !mask_ ? (gate->bytes[i] != 0 ? a : b)
               : gate->bytes[i] & internal::FindScalarFunction(op_.function()).integer(a, b, 0);
    out().tags[i] = mask_ && gate->bytes[i] == 0
                        ? gate->tags[i]
                        : std::max({x_->tags[i], y->tags[i], gate->tags[i]});
  }
}

}  // namespace

SmallVector<Register, 2> ComputeLanes(const RegisterOp& op, LaneOperands operand,
                                      ArrayRef<const Register*> all) {
  // In the order of Work. Null ones are done here.
  static constexpr std::array<void (Lanes::*)(), static_cast<size_t>(Work::kLayout)> kSteps = {
      &Lanes::Map,      &Lanes::Carry,    &Lanes::WideProduct, &Lanes::Compare,   &Lanes::Select,
      &Lanes::Reduce,   &Lanes::Scan,     &Lanes::Histogram,   &Lanes::Broadcast, &Lanes::Iota,
      &Lanes::Constant, &Lanes::Convert,  &Lanes::Round,       nullptr,           &Lanes::Permute,
      nullptr,          &Lanes::Squeeze,  &Lanes::Pack,        &Lanes::Unpack,    &Lanes::Leading,
      &Lanes::Leading,  &Lanes::MaskLogic};
  Lanes lanes(op, operand);
  if (op.work() == Work::kBitcast) return {all[0]->As(lanes.results[0].element)};
  op.work() == Work::kInterleave ? lanes.Interleave(all)
                                 : (lanes.*kSteps[static_cast<int>(op.work())])();
  return std::move(lanes.results);
}

}  // namespace tileweave::pto
