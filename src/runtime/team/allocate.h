#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "base/function_ref.h"
#include "runtime/team/call.h"
#include "runtime/team/region.h"

namespace tileweave::internal {

// One round that gives every member each member's value.
template <typename T>
std::vector<T> GatherValues(Call& call, const T& mine) {
  const Round round = call.ShareValue(mine);
  std::vector<T> values(call.size());
  for (int member = 0; member < call.size(); ++member) {
    values[member] = call.ValueFrom<T>(round, member);
  }
  call.Close(round);
  return values;
}

// Finds `bytes` that are free at one offset on all of `group`, which are ranks of the calling
// team. All ranks of that team take part, each with its own group; with an empty one the result is
// null. It returns once every member has run `prepare` on its part.
std::unique_ptr<const SymmetricRegion> AllocateRegion(
    Call& call, std::span<const int> group, size_t bytes,
    FunctionRef<void(const SymmetricRegion&)> prepare);

}  // namespace tileweave::internal
