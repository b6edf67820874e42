#pragma once

#include <cstdint>
#include <string>

#include "base/function_ref.h"

namespace tileweave::internal {

// What the ranks must agree on in a call beyond the operator's arguments, such as the whole shape
// of a tensor that the operator sees as so many elements.
struct OuterTerms {
  uint64_t hash;
  // Only for AllToAllV, whose ranks agree in pairs: the members' balances must add up to 0.
  uint64_t balance;
  FunctionRef<std::string()> describe;  // "shape=[2, 3]"
};

}  // namespace tileweave::internal
