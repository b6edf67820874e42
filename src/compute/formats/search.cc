// Each group first gets the best free scale and offset: candidates near those that just span its
// values, each refined by least squares. Then those are rounded to what a record can hold, and the
// neighbours of the rounded ones are tried too.
//
// Its vectors are four wide everywhere, so that all CPUs sum alike and choose the same codes.
#include "compute/formats/search.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <span>

#include "base/half.h"
#include "compute/formats/rows.h"

namespace tileweave::internal {
namespace {

constexpr float kNoFit = std::numeric_limits<float>::infinity();
constexpr uint16_t kFp16Nan = 0x7E00;

using Four [[gnu::vector_size(16)]] = float;

Four FourAt(const float* first) {
  Four four;
  std::memcpy(&four, first, sizeof(four));
  return four;
}

float SumOf(Four four) { return (four[0] + four[2]) + (four[1] + four[3]); }

// Values that share a scale, and the integers that they may be rounded to.
class Group {
 public:
  Group() = default;
  Group(std::span<const float> values, int least, int greatest)
      : values_(values), least_(least), greatest_(greatest) {
    // A model suffers more from an error in a large weight than from one in a small weight.
    float squares = 0;
    for (const float x : values) squares += x * x;
    const float typical = std::sqrt(squares / static_cast<float>(values.size()));
    for (size_t i = 0; i < values.size(); ++i) {
      weights_[i] = typical + std::abs(values[i]);
      total_ += weights_[i];
      total_x_ += weights_[i] * values[i];
    }
  }

  float Error(Scale by) const {
    Four error = {};
    for (size_t i = 0; i < values_.size(); i += 4) {
      const Four miss = Codes(i, by) * by.scale + by.offset - FourAt(&values_[i]);
      error += FourAt(&weights_[i]) * miss * miss;
    }
    return SumOf(error);
  }

  void Round(Scale by, int zero, uint8_t* codes) const {
    for (size_t i = 0; i < values_.size(); i += 4) {
      const Four four = Codes(i, by);
      for (int j = 0; j < 4; ++j) codes[i + j] = static_cast<int>(four[j]) + zero;
    }
  }

  // The offset, if there is one, is at most `highest_offset`.
  Scale Fit(bool has_offset, float highest_offset) const {
    const auto [low, high] = std::ranges::minmax(values_);
    const float base = has_offset ? std::min(low, highest_offset) : 0;
    // Without an offset, the value of the largest magnitude goes to the end that is longer.
    const float span = has_offset ? high - base : -low > high ? low : high;
    const float steps = has_offset ? greatest_ : least_;
    Scale best = {span / steps, base};
    float least_error = Error(best);
    for (int i = -kCandidates; i <= kCandidates && span != 0; ++i) {
      const Scale first = {span / (steps + static_cast<float>(i) * kStride), base};
      const Scale refined = Refine(first, has_offset, highest_offset);
      if (const float error = Error(refined); error < least_error) {
        best = refined;
        least_error = error;
      }
    }
    return best;
  }

 private:
  static constexpr int kCandidates = 8;  // On each side.
  static constexpr float kStride = 0.125F;

  Four Codes(size_t first, Scale by) const {
    constexpr float kAnchor = 0x1.8p23F;  // Adding it rounds to an integer.
    const float inverse = std::abs(by.scale) > 0x1p-100F ? 1 / by.scale : 0;
    const Four codes = ((FourAt(&values_[first]) - by.offset) * inverse + kAnchor) - kAnchor;
    const Four raised = codes > least_ ? codes : least_;
    return raised < greatest_ ? raised : greatest_;
  }

  // The best for the codes that `by` gives.
  Scale Refine(Scale by, bool has_offset, float highest_offset) const {
    Four sums[3] = {};
    for (size_t i = 0; i < values_.size(); i += 4) {
      const Four codes = Codes(i, by);
      const Four weighted = FourAt(&weights_[i]) * codes;
      sums[0] += weighted;
      sums[1] += weighted * codes;
      sums[2] += weighted * FourAt(&values_[i]);
    }
    const float q = SumOf(sums[0]);
    const float qq = SumOf(sums[1]);
    const float qx = SumOf(sums[2]);
    const float determinant = total_ * qq - q * q;
    if (!(qq > 0) || (has_offset && !(determinant > 0))) return by;
    const float offset =
        has_offset ? std::min((qq * total_x_ - q * qx) / determinant, highest_offset) : 0;
    return {(qx - offset * q) / qq, offset};
  }

  std::span<const float> values_;
  std::array<float, kMxBlock> weights_;
  float least_ = 0;
  float greatest_ = 0;
  float total_ = 0;    // Of the weights.
  float total_x_ = 0;  // Of the weights times the values.
};

// A group's scale is the record's first FP16 times one integer, and its offset the second times
// another. These are their ranges.
struct Multipliers {
  int least_scale = 1;
  int greatest_scale = 1;
  int least_offset = 0;
  int greatest_offset = 0;
};

Multipliers MultipliersOf(ScaleKind kind) {
  if (kind == ScaleKind::kQ4_K) return {0, 63, -63, 0};
  if (kind == ScaleKind::kQ6_K) return {-128, 127, 0, 0};
  return kind == ScaleKind::kFp16AndMinimum ? Multipliers{1, 1, 1, 1} : Multipliers{};
}

struct Choice {
  std::array<uint16_t, 2> units = {kFp16Nan, 0};
  std::array<int, kMaxGroups> scales = {};
  std::array<int, kMaxGroups> offsets = {};

  Scale Of(int scale, int offset) const {
    return {Fp16ToFloat(units[0]) * static_cast<float>(scale),
            Fp16ToFloat(units[1]) * static_cast<float>(offset)};
  }
};

// The inverse of DecodeRecord.
void EncodeRecord(ScaleKind kind, const Choice& choice, std::byte* record) {
  const int halves = TraitsOf(kind).halves;
  std::memcpy(record, choice.units.data(), 2 * halves);
  auto* rest = reinterpret_cast<uint8_t*>(record) + 2 * halves;
  if (kind == ScaleKind::kQ6_K) std::ranges::copy(choice.scales, rest);
  for (int i = 0; kind == ScaleKind::kQ4_K && i < 4; ++i) {
    const int scale = choice.scales[i + 4];
    const int minimum = -choice.offsets[i + 4];
    rest[i] = choice.scales[i] | scale >> 4 << 6;
    rest[i + 4] = -choice.offsets[i] | minimum >> 4 << 6;
    rest[i + 8] = (scale & 15) | (minimum & 15) << 4;
  }
}

// The FP16 that takes the longer end of a range to the number of the largest magnitude.
uint16_t UnitFor(float extreme, int least, int greatest) {
  const int end = -least > greatest ? least : greatest;
  if (end == 0 || extreme == 0) return 0;
  const float unit = extreme / static_cast<float>(end);
  const uint16_t nearest = FloatToFp16(unit);
  // Subnormals are coarse, and one that is too small would clamp values.
  const bool falls_short = std::abs(Fp16ToFloat(nearest)) < 0.999F * std::abs(unit);
  return nearest + (falls_short ? 1 : 0);
}

// The multipliers in a range that are nearest to `wanted` units.
std::pair<int, int> Around(float wanted, uint16_t unit, int least, int greatest) {
  const float exact = Fp16ToFloat(unit) == 0 ? 0 : wanted / Fp16ToFloat(unit);
  const auto nearest = static_cast<int>(std::lround(std::clamp<float>(exact, least, greatest)));
  return {std::max(nearest - 1, least), std::min(nearest + 1, greatest)};
}

Choice Choose(std::span<const Group> groups, Multipliers range) {
  const bool has_offset = range.least_offset != 0;
  std::array<Scale, kMaxGroups> fits;
  Scale extreme = {0, 0};
  for (size_t i = 0; i < groups.size(); ++i) {
    fits[i] = groups[i].Fit(has_offset, range.least_offset < 0 ? 0 : kNoFit);
    if (std::abs(fits[i].scale) > std::abs(extreme.scale)) extreme.scale = fits[i].scale;
    if (std::abs(fits[i].offset) > std::abs(extreme.offset)) extreme.offset = fits[i].offset;
  }
  Choice choice = {{UnitFor(extreme.scale, range.least_scale, range.greatest_scale),
                    UnitFor(extreme.offset, range.least_offset, range.greatest_offset)}};
  if (!std::isfinite(Fp16ToFloat(choice.units[0]) + Fp16ToFloat(choice.units[1]))) return {};
  for (size_t i = 0; i < groups.size(); ++i) {
    const auto scales =
        Around(fits[i].scale, choice.units[0], range.least_scale, range.greatest_scale);
    const auto offsets =
        Around(fits[i].offset, choice.units[1], range.least_offset, range.greatest_offset);
    float least_error = kNoFit;
    for (int scale = scales.first; scale <= scales.second; ++scale) {
      for (int offset = offsets.first; offset <= offsets.second; ++offset) {
        const float error = groups[i].Error(choice.Of(scale, offset));
        if (error >= least_error) continue;
        least_error = error;
        choice.scales[i] = scale;
        choice.offsets[i] = offset;
      }
    }
  }
  return choice;
}

}  // namespace

void SearchScales(Format format, const float* values, int64_t count, uint8_t* codes,
                  std::byte* records) {
  const FormatTraits& traits = TraitsOf(format);
  const size_t size = traits.block / traits.record().groups;
  const int least = traits.codes == CodeKind::kSigned ? -127 : -traits.zero;
  const int greatest = traits.codes == CodeKind::kSigned ? 127 : least + (1 << traits.bits()) - 1;
  std::array<Group, kMaxGroups> all;
  const std::span groups = std::span(all).first(traits.record().groups);
  for (int64_t first = 0; first < count; first += traits.block, records += traits.record().size()) {
    const std::span block(values + first, traits.block);
    for (size_t i = 0; i < groups.size(); ++i)
      groups[i] = Group(block.subspan(i * size, size), least, greatest);
    // No record reaches as far as this, and below it no sum of cubes overflows.
    const bool fits = std::ranges::all_of(block, [](float x) { return std::abs(x) < 0x1p30F; });
    const Choice choice = fits ? Choose(groups, MultipliersOf(traits.scales)) : Choice();
    EncodeRecord(traits.scales, choice, records);
    for (size_t i = 0; i < groups.size(); ++i) {
      groups[i].Round(choice.Of(choice.scales[i], choice.offsets[i]), traits.zero,
                      codes + first + i * size);
    }
  }
}

}  // namespace tileweave::internal
