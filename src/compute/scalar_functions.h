// The functions of one element that tile ops apply. An op's record names one.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/element.h"

namespace tileweave::internal {

struct ScalarFunction {
  std::string_view name;
  // Of up to three arguments; the rest are 0. Either is null if there is no such form.
  double (*real)(double x, double y, double z);
  // On integers of up to 32 bits, whose result then wraps. Division by 0 gives 0.
  int64_t (*integer)(int64_t x, int64_t y, int64_t z);

  // The result has the range of an integer `element`, but a float's is not yet rounded.
  double operator()(Element element, double x, double y = 0, double z = 0) const;
};

// Throws kInvalidArgument for an unknown name.
const ScalarFunction& FindScalarFunction(std::string_view name);

}  // namespace tileweave::internal
