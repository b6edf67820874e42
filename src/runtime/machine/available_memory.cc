#include "runtime/machine/available_memory.h"

#include <algorithm>
#include <limits>

#include "runtime/machine/cgroups.h"

namespace tileweave::internal {

size_t AvailableMemory(const std::filesystem::path& root) {
  size_t available = std::numeric_limits<size_t>::max();
  for (const Limit& limit : MemoryLimits(root)) available = std::min(available, limit.amount);
  return available;
}

}  // namespace tileweave::internal
