#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ops/moe/routing.h"

namespace tileweave::internal {

// Rows that meet their expert's weight in one block. No guest has two of them.
struct Batch {
  int64_t expert;
  std::vector<int64_t> rows;
};

// The order of a rank's work. Rows of its own tokens need no communication, so some can go first,
// while the guests arrive, and some last, while the guests' sums leave. Each guest still meets its
// experts in their order.
struct BatchPlan {
  std::vector<Batch> batches;
  size_t arrival = 0;    // The batches before this one need no guest from another rank.
  size_t departure = 0;  // Nor do those from this one on.
};

// `lead` and `tail` say how many rows' work it takes to hide the two transfers.
BatchPlan PlanBatches(const Routing& routing, int rank, double lead, double tail);

}  // namespace tileweave::internal
