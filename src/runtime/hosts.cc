#include "runtime/hosts.h"

#include <map>

namespace tileweave::internal {

Hosts::Hosts(const Transport& transport, std::span<const int> world_ranks) {
  std::map<int, int> numbers;
  for (const int rank : world_ranks) {
    const auto [entry, added] = numbers.emplace(transport.HostOf(rank), count());
    if (added) members_.emplace_back();
    std::vector<int>& neighbours = members_[entry->second];
    position_.push_back(neighbours.size());
    neighbours.push_back(static_cast<int>(host_.size()));
    host_.push_back(entry->second);
  }
}

}  // namespace tileweave::internal
