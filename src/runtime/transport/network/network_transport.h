#pragma once

#include <memory>
#include <vector>

#include "runtime/job/trace.h"
#include "runtime/start/bootstrap.h"
#include "runtime/start/settings.h"
#include "runtime/transport/link.h"
#include "runtime/transport/shm/shm_transport.h"

namespace tileweave::internal {

// Collective. Shared memory for the ranks of this host, and TCP or RDMA for the others. `hosts` has
// a number for each rank's host. The trace, if any, gets the transfers that arrive here, and `link`
// what is measured.
//
// Every operation is a message that the target's CPU carries out. A network card's atomics
// would not be atomic with respect to those of the target's neighbours, which use the same signals.
std::unique_ptr<Transport> ConnectHosts(Bootstrap& bootstrap, std::unique_ptr<ShmTransport> local,
                                        std::vector<int> hosts, const Settings& settings,
                                        std::shared_ptr<Trace> trace, Link& link);

}  // namespace tileweave::internal
