#include "runtime/machine/cgroups.h"

#include <sched.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <string>

#include "base/arithmetic.h"
#include "base/hash.h"

namespace tileweave::internal {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kWholeMachine = 0;

// The number after the word `key` in a file; without a key, the first. "max" and -1 are none.
std::optional<uint64_t> ReadNumber(const fs::path& path, std::string_view key = {}) {
  std::ifstream file(path);
  for (std::string word; !key.empty() && file >> word && word != key;) {
  }
  int64_t value = 0;
  return file >> value && value >= 0 ? std::optional<uint64_t>(value) : std::nullopt;
}

std::optional<uint64_t> Headroom(const fs::path& folder, bool unified) {
  const auto limit = ReadNumber(folder / (unified ? "memory.max" : "memory.limit_in_bytes"));
  if (!limit) return std::nullopt;
  uint64_t used =
      ReadNumber(folder / (unified ? "memory.current" : "memory.usage_in_bytes")).value_or(0);
  for (const char* cache : {"inactive_file", "active_file"}) {  // Given back on demand.
    const std::string key = std::string(unified ? "" : "total_") + cache;
    used -= std::min(used, ReadNumber(folder / "memory.stat", key).value_or(0));
  }
  return *limit - std::min(*limit, used);
}

// Version 2 has both numbers in one file.
std::optional<uint64_t> MilliCpus(const fs::path& folder, bool unified) {
  const auto quota = ReadNumber(folder / (unified ? "cpu.max" : "cpu.cfs_quota_us"));
  if (!quota) return std::nullopt;
  const auto period = unified ? ReadNumber(folder / "cpu.max", std::to_string(*quota))
                              : ReadNumber(folder / "cpu.cfs_period_us");
  return period && *period > 0 ? std::optional(*quota * 1000 / *period) : std::nullopt;
}

// What `read` finds in this process's cgroups of a controller, and in those above them.
std::vector<Limit> ReadLimits(const fs::path& root, const std::string& controller,
                              std::optional<uint64_t> (*read)(const fs::path&, bool unified)) {
  std::vector<Limit> limits;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {  // "4:cpu,cpuacct:/pod/app"
    const size_t slash = line.find('/');
    if (slash == std::string::npos) continue;
    std::string controllers = line.substr(0, slash);
    std::ranges::replace(controllers, ':', ',');
    const bool unified = line.starts_with("0::");
    if (!unified && controllers.find("," + controller + ",") == std::string::npos) continue;
    fs::path folder = root / "sys/fs/cgroup" / (unified ? "" : controller);
    // Each container may see another path to a cgroup, but all see the same inode.
    const auto visit = [&] {
      struct stat status{};
      const std::optional<uint64_t> amount = read(folder, unified);
      if (amount && stat(folder.c_str(), &status) == 0)
        limits.push_back({Mix(status.st_dev) + status.st_ino, *amount});
    };
    visit();
    for (const fs::path& part : fs::path(line.substr(slash + 1))) {
      folder /= part;
      visit();
    }
  }
  return limits;
}

}  // namespace

std::vector<Limit> MemoryLimits(const fs::path& root) {
  std::vector<Limit> limits = ReadLimits(root, "memory", &Headroom);
  if (const auto kib = ReadNumber(root / "proc/meminfo", "MemAvailable:"))
    limits.insert(limits.begin(), {kWholeMachine, *kib * kKiB});
  return limits;
}

std::vector<Limit> CpuLimits(const fs::path& root) { return ReadLimits(root, "cpu", &MilliCpus); }

int64_t CountSharers(std::span<const std::vector<Limit>> processes, const Limit& limit) {
  return std::ranges::count_if(processes, [&](const std::vector<Limit>& limits) {
    return std::ranges::count(limits, limit.owner, &Limit::owner) > 0;
  });
}

double CpuQuota(std::span<const std::vector<Limit>> processes, int index) {
  double cpus = std::numeric_limits<double>::infinity();
  for (const Limit& limit : processes[index]) {
    cpus = std::min(cpus, static_cast<double>(limit.amount) / 1000 /
                              static_cast<double>(CountSharers(processes, limit)));
  }
  return cpus;
}

int UsableCpus() {
  cpu_set_t mask;
  const int cpus = sched_getaffinity(0, sizeof(mask), &mask) == 0 ? CPU_COUNT(&mask) : 1;
  const std::vector<Limit> limits = CpuLimits();
  return static_cast<int>(std::clamp<double>(CpuQuota({&limits, 1}, 0), 1, cpus));
}

}  // namespace tileweave::internal
