#pragma once

#include <limits>
#include <span>
#include <vector>

#include "runtime/machine/topology.h"

namespace tileweave::internal {

// Where one rank's threads run.
struct Placement {
  CpuSet share;                 // Always inside the mask that the rank was given.
  std::vector<CpuSet> threads;  // Inside the share. The calling thread is first.
  bool crowded = false;         // The host's ranks have more threads than CPUs or quota.
};

// `masks` are those of the ranks on this host, of which this rank is number `index`. Ranks that
// were given the same mask divide it. With `threads` 0 there is one for each core of the share,
// but no more than the `quota` of CPUs keeps running.
Placement PlaceRank(const Topology& topology, std::span<const CpuSet> masks, int index, int threads,
                    double quota = std::numeric_limits<double>::infinity());

// Binds a worker to its CPUs. Thread 0 is the application's own, and threads that it starts later
// inherit its mask; so it is only moved, if it is on a worker's CPU, and keeps the mask it had.
void PlaceThread(const Topology& topology, const Placement& placement, int thread);

}  // namespace tileweave::internal
