#include "compute/tile_math.h"

#include <cmath>
#include <numeric>

#include "compute/tile_numbers.h"
#include "tileweave/matmul.h"

namespace tileweave::internal {

Plane MapPlanes(const ScalarFunction& function, Element element, int64_t rows, int64_t cols,
                std::span<const Plane> inputs) {
  const Plane zero(1, 1);
  const Plane &x = inputs[0], &y = inputs.size() > 1 ? inputs[1] : zero,
              &z = inputs.size() > 2 ? inputs[2] : zero;
  return Plane::Of(rows, cols, [&](int64_t i, int64_t j) {
    return IfDefined([&](auto... values) { return function(element, values...); }, x(i, j), y(i, j),
                     z(i, j));
  });
}

Plane ReduceRows(const ScalarFunction& function, Element element, const Plane& input) {
  return Plane::Of(input.rows, 1, [&](int64_t i, int64_t) {
    double result = input(i, 0);
    for (int64_t j = 1; j < input.cols; ++j)
      result = IfDefined([&](auto... values) { return function(element, values...); }, result,
                         input(i, j));
    return result;
  });
}

Plane ArgReduceRows(const ScalarFunction& function, const Plane& input) {
  const Plane best = ReduceRows(function, Element::kF64, input);
  return Plane::Of(input.rows, 1, [&](int64_t i, int64_t) {
    return IfDefined(
        [&](double wanted) {
          int64_t j = 0;
          while (input(i, j) != wanted && !std::isnan(input(i, j))) ++j;
          return static_cast<double>(j);
        },
        best(i, 0));
  });
}

std::vector<int64_t> DescendingOrder(std::span<const double> values) {
  std::vector<int64_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t i) {
    return std::pair(std::isnan(values[i]) ? -INFINITY : -values[i], i);
  });
  return order;
}

std::array<uint32_t, 4> Philox(std::array<uint32_t, 4> counter, std::array<uint32_t, 2> key,
                               uint64_t increment, int rounds) {
  for (uint32_t& word : counter) {
    increment += word;
    word = static_cast<uint32_t>(increment);
    increment >>= 32;
  }
  // The constants are those of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
  for (int round = 0; round < rounds; ++round, key[0] += 0x9E3779B9, key[1] += 0xBB67AE85) {
    const uint64_t first = uint64_t{0xD2511F53} * counter[0],
                   second = uint64_t{0xCD9E8D57} * counter[2];
    counter = {
        static_cast<uint32_t>(second >> 32) ^ counter[1] ^ key[0], static_cast<uint32_t>(second),
        static_cast<uint32_t>(first >> 32) ^ counter[3] ^ key[1], static_cast<uint32_t>(first)};
  }
  return counter;
}

MxGroups FindMxGroups(const Plane& input, Element target, bool round_down) {
  constexpr int64_t kGroup = 32;
  const double largest = Extreme(target, true);
  const auto map = [](const Plane& plane, auto function) {
    return Plane::Of(plane.rows, plane.cols,
                     [&](int64_t i, int64_t j) { return IfDefined(function, plane(i, j)); });
  };
  Plane groups = map(input, [](double x) { return std::abs(x); });
  groups.rows = input.rows * input.cols / kGroup;
  groups.cols = kGroup;
  Plane max = ReduceRows(FindScalarFunction("max"), Element::kF64, groups);
  max.rows = input.rows;
  max.cols = input.cols / kGroup;
  const Plane exponent = map(max, [&](double top) -> double {
    if (!std::isfinite(top)) return 255;
    if (top == 0) return 0;
    const int floor = std::ilogb(top) - std::ilogb(largest);
    return std::clamp(floor + (!round_down && top > std::ldexp(largest, floor) ? 1 : 0) + 127, 0,
                      254);
  });
  return {max, exponent, map(exponent, [](double e) {
            return e == 255 ? NAN : std::ldexp(1.0, 127 - static_cast<int>(e));
          })};
}

void MultiplyTransposed(std::span<const float> a, std::span<const float> b,
                        std::span<float> product, int64_t m, int64_t k, int64_t n) {
  Matmul(ConstMatrixView::RowMajor(a.data(), DType::kFp32, m, k),
         ConstMatrixView::RowMajor(b.data(), DType::kFp32, n, k).Transposed(),
         MatrixView::RowMajor(product.data(), DType::kFp32, m, n));
}

void MultiplyAdd(const Plane& a, const Plane& b, bool integer, Plane& sums) {
  std::vector<uint8_t> row_tags(a.rows), col_tags(b.cols);
  const auto narrowed = [](const Plane& plane, auto note) {
    std::vector<float> values(plane.values.size());
    for (int64_t i = 0; i < plane.rows; ++i) {
      for (int64_t j = 0; j < plane.cols; ++j) {
        const uint8_t tag = TagOf(plane(i, j));
        if (tag != 0) note(i, j) = tag;
        values[i * plane.cols + j] = tag != 0 ? 0 : static_cast<float>(plane(i, j));
      }
    }
    return values;
  };
  const std::vector<float> left =
      narrowed(a, [&](int64_t i, int64_t) -> uint8_t& { return row_tags[i]; });
  const std::vector<float> right =
      narrowed(b, [&](int64_t, int64_t j) -> uint8_t& { return col_tags[j]; });
  // FP32 holds a sum of 256 products of bytes exactly.
  const int64_t step = integer ? 256 : std::max<int64_t>(a.cols, 1);
  std::vector<float> product(a.rows * b.cols);
  for (int64_t k = 0; k < a.cols; k += step) {
    const int64_t depth = std::min(step, a.cols - k);
    Matmul(ConstMatrixView::RowMajor(left.data(), DType::kFp32, a.rows, a.cols)
               .Slice(0, a.rows, k, depth),
           ConstMatrixView::RowMajor(right.data(), DType::kFp32, a.cols, b.cols).Rows(k, depth),
           MatrixView::RowMajor(product.data(), DType::kFp32, a.rows, b.cols));
    for (int64_t i = 0; i < a.rows; ++i) {
      for (int64_t j = 0; j < b.cols; ++j) {
        const uint8_t tag = std::max({row_tags[i], col_tags[j], TagOf(sums(i, j))});
        sums(i, j) = tag != 0 ? Undefined(tag) : sums(i, j) + product[i * b.cols + j];
      }
    }
  }
}

}  // namespace tileweave::internal
