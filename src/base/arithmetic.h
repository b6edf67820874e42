#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace tileweave::internal {

inline constexpr size_t kCacheLine = 64;
inline constexpr size_t kKiB = size_t{1} << 10;
inline constexpr size_t kMiB = size_t{1} << 20;

template <typename T>
constexpr T CeilDiv(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
constexpr T RoundUp(T value, std::type_identity_t<T> multiple) {
  return CeilDiv(value, multiple) * multiple;
}

template <typename T>
constexpr T RoundDown(T value, std::type_identity_t<T> multiple) {
  return value / multiple * multiple;
}

// The step that covers `total` in as few steps of at most `limit` as possible, all about equal.
// It is a multiple of `multiple`, as `limit` must be.
constexpr int64_t EvenStep(int64_t total, int64_t limit, int64_t multiple = 1) {
  if (total <= 0) return multiple;
  return RoundUp(CeilDiv(total, CeilDiv(total, limit)), multiple);
}

struct Range {
  int64_t begin = 0;
  int64_t size = 0;

  constexpr int64_t end() const { return begin + size; }
  constexpr bool Contains(int64_t index) const { return index >= begin && index < end(); }
};

// Part `index` of `total` items in `parts` parts, the first total % parts of them one longer.
constexpr Range SplitEvenly(int64_t total, int64_t parts, int64_t index) {
  const int64_t base = total / parts;
  const int64_t extra = total % parts;
  return {index * base + std::min(index, extra), base + (index < extra ? 1 : 0)};
}

}  // namespace tileweave::internal
