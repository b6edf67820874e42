// Integers and conditions of which only bounds may be known, such as a computed valid extent.
#pragma once

#include <cstdint>

namespace tileweave::pto {

// A condition is 1 if it holds, and 0 if not. Arithmetic saturates.
struct Amount {
  // NOLINTNEXTLINE(google-explicit-constructor): formulas mix amounts with plain numbers.
  Amount(int64_t exact = 0) : least(exact), most(exact) {}
  Amount(int64_t least_in, int64_t most_in) : least(least_in), most(most_in) {}

  static Amount Unknown() { return {INT64_MIN, INT64_MAX}; }
  bool IsExact() const { return least == most; }
  bool Surely() const { return least > 0; }
  bool Maybe() const { return most > 0; }

  int64_t least, most;
};

Amount operator+(Amount a, Amount b);
Amount operator-(Amount a, Amount b);
Amount operator*(Amount a, Amount b);
// These two are for numbers that are not negative.
Amount operator/(Amount a, Amount b);
Amount operator%(Amount a, Amount b);

Amount operator<(Amount a, Amount b);
Amount operator>(Amount a, Amount b);
Amount operator<=(Amount a, Amount b);
Amount operator>=(Amount a, Amount b);
Amount operator==(Amount a, Amount b);
Amount operator!=(Amount a, Amount b);
Amount operator!(Amount a);
Amount operator&&(Amount a, Amount b);
Amount operator||(Amount a, Amount b);

Amount If(Amount condition, Amount then, Amount otherwise);
Amount Min(Amount a, Amount b);
Amount Max(Amount a, Amount b);
// How many units hold `a`, and their size.
Amount Units(Amount a, Amount unit);
Amount Align(Amount a, Amount unit);

}  // namespace tileweave::pto
