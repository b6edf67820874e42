#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "ops/schedules/planner.h"

// Reductions. Each adds a host's members from left to right, and then the hosts in one fixed tree,
// so all give the same bits.
namespace tileweave::internal::schedules {

struct Sum {
  enum class Goal : uint8_t { kAll, kRoot, kScattered };

  Goal goal;
  int64_t count;  // Of a member's input.
  DType in;
  DType of_host;  // What the sum of a host's several members is rounded to.
  DType out;
  int root = 0;
  // If scattered, the part of each member, of which none is longer than the first. By default they
  // are SplitEvenly.
  std::span<const Range> parts = {};
  bool in_place = true;  // This rank's output may be a part of its input.
};

enum class SumAlgorithm : uint8_t {
  // log H steps, each with all the data. Towards a root, that is a binomial tree.
  kDoubling,
  // Twice as many, with half the data at each level. Only for kAll.
  kHalving,
  // Each member adds one slice, which it gets from every host: the fewest bytes, in 2 H messages.
  kSlices,
};

// By default, the algorithm that the link's figures say is fastest.
Schedule Plan(const Party& party, const Sum& sum, std::optional<SumAlgorithm> algorithm = {});

// For a Pipeline.
Schedule PlanInStep(const Party& party, const Sum& sum);

// The seconds that they predict for the fastest.
double Predict(const Party& party, const Sum& sum);

}  // namespace tileweave::internal::schedules
