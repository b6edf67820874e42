#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "runtime/job/wait_policy.h"
#include "runtime/start/bootstrap.h"
#include "runtime/transport/shm/shm_transport.h"

namespace tileweave::internal {

struct Neighbourhood {
  std::vector<ShmPeer> peers;
  std::vector<int> hosts;  // For each rank, the first that shares memory with it.
};

// Collective. Exchanges segments with every rank that can share memory with this one.
//
// Host names prove nothing in containers, so each rank probes: it tries to reach the others' Unix
// sockets. Descriptors travel over those sockets, and only between processes of one user.
// Ranks with different `label`s do not try.
Neighbourhood AttachPeers(Bootstrap& bootstrap, const std::shared_ptr<Segment>& own,
                          size_t heap_bytes, const std::string& label, const WaitPolicy& policy);

}  // namespace tileweave::internal
