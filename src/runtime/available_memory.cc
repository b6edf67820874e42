#include "runtime/available_memory.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <string>

#include "base/arithmetic.h"

namespace tileweave::internal {
namespace {

namespace fs = std::filesystem;

constexpr size_t kUnlimited = std::numeric_limits<size_t>::max();

// The number after the word `key` in a file; without a key, the number that the file holds.
std::optional<size_t> ReadNumber(const fs::path& path, std::string_view key = {}) {
  std::ifstream file(path);
  for (std::string word; !key.empty() && file >> word && word != key;) {
  }
  size_t value = 0;
  return file >> value ? std::optional(value) : std::nullopt;
}

struct CgroupFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* stat_prefix;
};

constexpr CgroupFiles kVersion1 = {"sys/fs/cgroup/memory", "memory.limit_in_bytes",
                                   "memory.usage_in_bytes", "total_"};
constexpr CgroupFiles kVersion2 = {"sys/fs/cgroup", "memory.max", "memory.current", ""};

size_t Headroom(const fs::path& folder, const CgroupFiles& files) {
  const std::optional<size_t> limit = ReadNumber(folder / files.limit);
  if (!limit) return kUnlimited;
  size_t used = ReadNumber(folder / files.usage).value_or(0);
  for (const char* cache : {"inactive_file", "active_file"}) {  // Given back on demand.
    const std::string key = std::string(files.stat_prefix) + cache;
    used -= std::min(used, ReadNumber(folder / "memory.stat", key).value_or(0));
  }
  return *limit - std::min(*limit, used);
}

}  // namespace

size_t AvailableMemory(const fs::path& root) {
  const std::optional<size_t> kib = ReadNumber(root / "proc/meminfo", "MemAvailable:");
  size_t available = kib ? *kib * kKiB : kUnlimited;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool unified = line.starts_with("0::");
    const size_t slash = line.find('/');
    if (slash == std::string::npos) continue;
    if (!unified && line.find(":memory:") == std::string::npos) continue;
    const CgroupFiles& files = unified ? kVersion2 : kVersion1;
    fs::path folder = root / files.mount;
    available = std::min(available, Headroom(folder, files));
    for (const fs::path& part : fs::path(line.substr(slash + 1))) {
      folder /= part;
      available = std::min(available, Headroom(folder, files));
    }
  }
  return available;
}

}  // namespace tileweave::internal
