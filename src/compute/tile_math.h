// The arithmetic of tile ops, on planes of doubles.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <vector>

#include "compute/scalar_functions.h"

namespace tileweave::internal {

// An element that nothing has written is a NaN with a tag from 1 to 255, which says where it was
// first read. All that is computed from it has that tag too.
constexpr uint64_t kUndefinedBits = 0x7FFC'0000'0000'0100;
constexpr double Undefined(uint8_t tag) { return std::bit_cast<double>(kUndefinedBits | tag); }
// 0 for a defined value.
constexpr uint8_t TagOf(double value) {
  const auto bits = std::bit_cast<uint64_t>(value);
  return bits >> 8 == kUndefinedBits >> 8 ? static_cast<uint8_t>(bits) : 0;
}

// `function` of the values, unless one is undefined.
template <typename Function, typename... Values>
double IfDefined(Function function, Values... values) {
  const uint8_t tag = std::max({TagOf(values)...});
  return tag != 0 ? Undefined(tag) : function(values...);
}

// Row-major. Along an extent of 1, every index reads the same element.
struct Plane {
  Plane(int64_t num_rows, int64_t num_cols, double fill = 0)
      : rows(num_rows), cols(num_cols), values(num_rows * num_cols, fill) {}

  template <typename Function>
  static Plane Of(int64_t rows, int64_t cols, Function function) {
    Plane plane(rows, cols);
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < cols; ++j) plane.values[i * cols + j] = function(i, j);
    }
    return plane;
  }

  double& operator()(int64_t i, int64_t j) {
    return values[(rows == 1 ? 0 : i) * cols + (cols == 1 ? 0 : j)];
  }
  double operator()(int64_t i, int64_t j) const {
    return values[(rows == 1 ? 0 : i) * cols + (cols == 1 ? 0 : j)];
  }
  Plane Transposed() const {
    return Of(cols, rows, [&](int64_t i, int64_t j) { return (*this)(j, i); });
  }

  int64_t rows, cols;
  std::vector<double> values;
};

// Of one to three inputs, which are broadcast.
Plane MapPlanes(const ScalarFunction& function, Element element, int64_t rows, int64_t cols,
                std::span<const Plane> inputs);
// One column. Floats are folded in double, and so rounded once. The rows are not empty.
Plane ReduceRows(const ScalarFunction& function, Element element, const Plane& input);
// The first column that holds what "max" or "min" gives.
Plane ArgReduceRows(const ScalarFunction& function, const Plane& input);

// Positions by descending value, with equal ones in order.
std::vector<int64_t> DescendingOrder(std::span<const double> values);

// Philox 4x32, of the counter plus `increment`.
std::array<uint32_t, 4> Philox(std::array<uint32_t, 4> counter, std::array<uint32_t, 2> key,
                               uint64_t increment, int rounds);

// For each 32 elements of a row: the largest magnitude, its E8M0 exponent, and the factor that
// brings the group into the range of `target`.
struct MxGroups {
  Plane max, exponent, factor;
};
// The OCP rule rounds the exponent down, so that the largest values may saturate; otherwise up.
MxGroups FindMxGroups(const Plane& input, Element target, bool round_down);

// product [M,N] = a [M,K] · the transpose of b [N,K], all row-major, summed in FP32.
void MultiplyTransposed(std::span<const float> a, std::span<const float> b,
                        std::span<float> product, int64_t m, int64_t k, int64_t n);
// sums [M,N] += a [M,K] · b [K,N]. Integer sums are exact.
void MultiplyAdd(const Plane& a, const Plane& b, bool integer, Plane& sums);

}  // namespace tileweave::internal
