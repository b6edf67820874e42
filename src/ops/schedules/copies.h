#pragma once

#include <cstddef>
#include <optional>

#include "base/function_ref.h"
#include "ops/schedules/planner.h"

// The collectives that only move bytes.
namespace tileweave::internal::schedules {

enum class CopyAlgorithm : uint8_t {
  kTree,  // Along the hops, in log H steps.
  kRing,  // From each host to the next: more steps, and no link carries anything twice.
};

// By default these two take the algorithm that the link's figures say is fastest. A broadcast's
// data is its output.
Schedule PlanAllGather(const Party& party, size_t bytes, std::optional<CopyAlgorithm> wanted = {});
Schedule PlanBroadcast(const Party& party, size_t bytes, int root,
                       std::optional<CopyAlgorithm> wanted = {});

// For a Pipeline. A member's own part stays out of its output.
Schedule PlanAllGatherInStep(const Party& party, size_t bytes);

Schedule PlanGather(const Party& party, size_t bytes, int root);
Schedule PlanScatter(const Party& party, size_t bytes, int root);
Schedule PlanAllToAll(const Party& party, size_t bytes);
Schedule PlanBarrier(const Party& party);

// Each member sends each other one its part of the input, straight into that one's output. All
// give the same bound on the `longest`. Once they have agreed, it suits a Pipeline.
using PartFinder = FunctionRef<Range(int member)>;
Schedule PlanParts(const Party& party, PartFinder outgoing, PartFinder incoming, size_t longest);

}  // namespace tileweave::internal::schedules
