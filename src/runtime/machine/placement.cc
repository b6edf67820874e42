#include "runtime/machine/placement.h"

#include <sched.h>

#include <algorithm>
#include <set>

namespace tileweave::internal {

Placement PlaceRank(const Topology& topology, std::span<const CpuSet> masks, int index, int threads,
                    double quota) {
  const CpuSet& mask = masks[index];
  const auto sharers = static_cast<int>(std::ranges::count(masks, mask));
  const auto position = std::ranges::count(masks.first(index), mask);

  Placement placement;
  placement.share = topology.Distribute(mask, sharers)[position];
  // Rounded down: threads work in step, so all wait while the kernel throttles one.
  const int cores = std::max(topology.CountCores(placement.share), 1);
  if (threads == 0) threads = static_cast<int>(std::clamp<double>(quota, 1, cores));

  std::set<int> host_cpus;
  for (const CpuSet& other : masks) host_cpus.insert(other.begin(), other.end());
  placement.crowded = sharers * threads > std::ssize(mask) || masks.size() > host_cpus.size();
  if (placement.crowded) {
    // The scheduler balances more threads than CPUs better than any fixed assignment.
    placement.share = mask;
    placement.threads.assign(threads, mask);
    return placement;
  }
  placement.threads = topology.Distribute(placement.share, threads);
  placement.crowded = threads > quota;  // Spinning would use up the quota.
  return placement;
}

void PlaceThread(const Topology& topology, const Placement& placement, int thread) {
  const CpuSet& cpus = placement.threads[thread];
  if (thread > 0) return topology.BindThread(cpus);
  if (std::ranges::binary_search(cpus, sched_getcpu())) return;
  const CpuSet mask = topology.CurrentCpus();
  if (!std::ranges::includes(mask, cpus)) return;
  topology.BindThread(cpus);
  topology.BindThread(mask);
}

}  // namespace tileweave::internal
