#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

struct hwloc_topology;

namespace tileweave::internal {

// CPUs by the operating system's numbers, in ascending order.
using CpuSet = std::vector<int>;

// "0-3,8", and back.
std::string FormatCpus(const CpuSet& cpus);
CpuSet ParseCpus(const std::string& text);

struct NumaNode {
  int id;
  CpuSet cpus;
  size_t bytes;
};

// This machine as hwloc sees it.
class Topology {
 public:
  // `synthetic` describes a made-up machine, in hwloc's notation.
  explicit Topology(const std::string& synthetic = "");
  Topology(const Topology&) = delete;
  Topology& operator=(const Topology&) = delete;
  ~Topology();

  std::string CpuModel() const;
  // Tells kinds of machine apart.
  std::string MachineName() const;
  std::vector<NumaNode> NumaNodes() const;

  // The CPUs that the calling thread may run on.
  CpuSet CurrentCpus() const;

  int CountCores(const CpuSet& cpus) const;

  // Cuts `cpus` into `parts` sets along NUMA nodes, caches and cores. They overlap only if there
  // are more parts than CPUs.
  std::vector<CpuSet> Distribute(const CpuSet& cpus, int parts) const;

  // These are hints. A refusal, as in many containers, gives one warning per process.
  void BindThread(const CpuSet& cpus) const;
  // Pages of `memory` that are not yet allocated will come from the NUMA nodes of `cpus`.
  void BindMemory(std::span<std::byte> memory, const CpuSet& cpus) const;

 private:
  hwloc_topology* topology_ = nullptr;
};

}  // namespace tileweave::internal
