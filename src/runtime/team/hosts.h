#pragma once

#include <span>
#include <vector>

#include "runtime/transport/transport.h"

namespace tileweave::internal {

// Which members of a team share memory. Hosts are numbered in the order of their first members.
class Hosts {
 public:
  Hosts(const Transport& transport, std::span<const int> world_ranks);
  Hosts(int members, FunctionRef<int(int member)> place_of);

  int members() const { return static_cast<int>(host_.size()); }
  int count() const { return static_cast<int>(members_.size()); }
  int Of(int member) const { return host_[member]; }
  std::span<const int> Members(int host) const { return members_[host]; }

  // There are several hosts, and one has several members.
  bool nested() const { return count() > 1 && members_.size() < host_.size(); }

  // The member on `host` that deals with `member` for all of that host; on its own host, itself.
  int Agent(int host, int member) const {
    return members_[host][position_[member] % members_[host].size()];
  }

 private:
  std::vector<int> host_;
  std::vector<size_t> position_;  // Within the host.
  std::vector<std::vector<int>> members_;
};

}  // namespace tileweave::internal
