#include "compiler/ir/amount.h"

#include <algorithm>

namespace tileweave::pto {
namespace {

__extension__ using Wide = __int128;

int64_t Saturated(Wide value) { return std::clamp<Wide>(value, INT64_MIN, INT64_MAX); }

}  // namespace

Amount operator+(Amount a, Amount b) {
  return {Saturated(Wide{a.least} + b.least), Saturated(Wide{a.most} + b.most)};
}

Amount operator-(Amount a, Amount b) {
  return {Saturated(Wide{a.least} - b.most), Saturated(Wide{a.most} - b.least)};
}

Amount operator*(Amount a, Amount b) {
  const auto [least, most] = std::minmax({Wide{a.least} * b.least, Wide{a.least} * b.most,
                                          Wide{a.most} * b.least, Wide{a.most} * b.most});
  return {Saturated(least), Saturated(most)};
}

Amount operator/(Amount a, Amount b) {
  return b.least > 0 ? Amount(a.least / b.most, a.most / b.least) : Amount::Unknown();
}

Amount operator%(Amount a, Amount b) {
  if (b.least <= 0) return Amount::Unknown();
  if (!b.IsExact() || !(a / b).IsExact()) return {0, b.most - 1};
  return {a.least % b.least, a.most % b.least};
}

Amount operator<(Amount a, Amount b) { return {a.most < b.least, a.least < b.most}; }
Amount operator>(Amount a, Amount b) { return b < a; }
Amount operator<=(Amount a, Amount b) { return !(b < a); }
Amount operator>=(Amount a, Amount b) { return !(a < b); }
Amount operator==(Amount a, Amount b) { return !(a != b); }
Amount operator!=(Amount a, Amount b) { return a < b || b < a; }
Amount operator!(Amount a) { return {!a.Maybe(), !a.Surely()}; }
Amount operator&&(Amount a, Amount b) { return {a.Surely() && b.Surely(), a.Maybe() && b.Maybe()}; }
Amount operator||(Amount a, Amount b) { return {a.Surely() || b.Surely(), a.Maybe() || b.Maybe()}; }

Amount If(Amount condition, Amount then, Amount otherwise) {
  if (condition.IsExact()) return condition.Surely() ? then : otherwise;
  return {std::min(then.least, otherwise.least), std::max(then.most, otherwise.most)};
}

Amount Min(Amount a, Amount b) { return {std::min(a.least, b.least), std::min(a.most, b.most)}; }
Amount Max(Amount a, Amount b) { return {std::max(a.least, b.least), std::max(a.most, b.most)}; }
Amount Units(Amount a, Amount unit) { return (a + unit - 1) / unit; }
Amount Align(Amount a, Amount unit) { return Units(a, unit) * unit; }

}  // namespace tileweave::pto
