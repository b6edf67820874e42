#pragma once

#include <utility>

namespace tileweave::internal {

// Gives a variable a value for as long as this lives.
template <typename T>
class ScopedValue {
 public:
  ScopedValue(T& variable, T value) : variable_(variable), outer_(std::exchange(variable, value)) {}
  ScopedValue(const ScopedValue&) = delete;
  ScopedValue& operator=(const ScopedValue&) = delete;
  ~ScopedValue() { variable_ = outer_; }

 private:
  T& variable_;
  T outer_;
};

}  // namespace tileweave::internal
