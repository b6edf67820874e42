#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "tileweave/dtype.h"
#include "tileweave/team.h"

namespace tileweave::cli {

// The arguments of a timed collective. `count` is the size of a rank's largest buffer, as in NCCL's
// tests, so a collective with a part for each rank has count / R elements in each.
struct CollectiveCall {
  Team& team;
  void* in;
  void* out;
  size_t count;
  DType dtype;
  std::span<const size_t> part_counts;  // R times part().
  // A caller moves this on with every call. With a fixed root, a stream of calls would measure how
  // far the root may run ahead, and not how long the data takes.
  int root;

  size_t part() const { return part_counts[0]; }
};

struct CollectiveCase {
  std::string_view name;
  void (*run)(const CollectiveCall&);
};

std::span<const CollectiveCase> CollectiveCases();

}  // namespace tileweave::cli
