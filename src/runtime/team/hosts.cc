#include "runtime/team/hosts.h"

#include <map>

namespace tileweave::internal {

Hosts::Hosts(const Transport& transport, std::span<const int> world_ranks)
    : Hosts(static_cast<int>(world_ranks.size()),
            [&](int member) { return transport.HostOf(world_ranks[member]); }) {}

Hosts::Hosts(int members, FunctionRef<int(int)> place_of) {
  std::map<int, int> numbers;
  for (int member = 0; member < members; ++member) {
    const auto [entry, added] = numbers.emplace(place_of(member), count());
    if (added) members_.emplace_back();
    std::vector<int>& neighbours = members_[entry->second];
    position_.push_back(neighbours.size());
    neighbours.push_back(member);
    host_.push_back(entry->second);
  }
}

}  // namespace tileweave::internal
