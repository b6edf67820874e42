#include <algorithm>
#include <cstdlib>

#include "cli/commands.h"
#include "cli/supervisor.h"
#include "runtime/machine/cgroups.h"
#include "runtime/machine/topology.h"

namespace tileweave::cli {
namespace {

int NodesWithAnyOf(const internal::Topology& topology, const internal::CpuSet& cpus) {
  // Nodes of other memory, such as HBM, have the CPUs of an ordinary one.
  std::vector<internal::CpuSet> seen;
  for (const internal::NumaNode& node : topology.NumaNodes()) {
    const bool is_ours = std::ranges::find_first_of(node.cpus, cpus) != node.cpus.end();
    if (is_ours && std::ranges::count(seen, node.cpus) == 0) seen.push_back(node.cpus);
  }
  return std::max(static_cast<int>(seen.size()), 1);
}

}  // namespace

int Chat(std::optional<int> wanted, const std::vector<std::string>& arguments) {
  const internal::Topology topology;
  const internal::CpuSet cpus = topology.CurrentCpus();
  const int ranks = wanted.value_or(NodesWithAnyOf(topology, cpus));
  const std::vector<internal::CpuSet> shares = topology.Distribute(cpus, ranks);
  const int most_threads = internal::UsableCpus() / ranks;
  const auto body = [&](int rank) -> int {
    // With more ranks than CPUs, the scheduler balances them better than any fixed assignment.
    if (ranks <= std::ssize(cpus)) topology.BindThread(shares[rank]);
    const int threads = std::max(std::min(topology.CountCores(shares[rank]), most_threads), 1);
    setenv("OMP_NUM_THREADS", std::to_string(threads).c_str(), 0);
    BecomePython("tileweave.chat", arguments);
  };
  return SuperviseRanks(ranks, body, nullptr, Interrupt::kLeftToRanks) ? 0 : 1;
}

}  // namespace tileweave::cli
