// Conversions between a tile's elements and double, which holds all but the largest 64-bit
// integers.
#pragma once

#include <cstdint>

#include "base/element.h"

namespace tileweave::internal {

enum class RoundTo { kNearestEven, kNearestAway, kDown, kUp, kZero, kOdd };

struct Narrowing {
  RoundTo round = RoundTo::kNearestEven;
  // Too large a value becomes the largest finite one. Otherwise floats overflow to infinity, or NaN
  // if they have none, and integers wrap.
  bool saturate = false;
};

// For a pair, `bits` is one of its halves.
double DecodeElement(uint64_t bits, Element element);
// HiFloat8 always rounds to nearest, with ties away from zero.
uint64_t EncodeElement(double value, Element element, Narrowing narrowing = {});

double RoundToInteger(double value, RoundTo round);
// Infinity, or the largest or least value of a type that has none.
double Extreme(Element element, bool greatest);

}  // namespace tileweave::internal
