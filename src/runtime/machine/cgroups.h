#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

// What the machine and this process's cgroups allow it. `root` is where proc and sys are found.
namespace tileweave::internal {

// One allowance, which all processes under it share.
struct Limit {
  uint64_t owner;  // Equal for such processes of one machine, in containers or not.
  uint64_t amount;
};

// The bytes that are left: the machine's without swapping, and each cgroup's.
std::vector<Limit> MemoryLimits(const std::filesystem::path& root = "/");

// Quotas of CPU time, in thousandths of a CPU.
std::vector<Limit> CpuLimits(const std::filesystem::path& root = "/");

// How many of `processes`, each given by its limits, are under `limit`.
int64_t CountSharers(std::span<const std::vector<Limit>> processes, const Limit& limit);

// The CPUs that process `index` can keep busy if those that share a quota divide it. Infinite
// without one.
double CpuQuota(std::span<const std::vector<Limit>> processes, int index);

// The threads that a process on its own can keep busy, under its CPU mask and its quotas.
int UsableCpus();

}  // namespace tileweave::internal
