#pragma once

#include <memory>

#include "runtime/job/job.h"
#include "runtime/machine/placement.h"
#include "runtime/machine/topology.h"
#include "runtime/start/bootstrap.h"
#include "runtime/start/meeting_point.h"
#include "runtime/start/settings.h"
#include "runtime/transport/transport.h"

namespace tileweave::internal {

// What start-up produces, and a Runtime is made from.
struct Connection {
  std::unique_ptr<Transport> transport;
  std::shared_ptr<const Topology> topology;  // Null if nothing is to be bound.
  Placement placement;
  Job::Extras extras;
};

// Collective. Places this rank, allocates its heap and reaches its peers. If one rank fails, all
// do.
Connection Connect(const Settings& settings, Bootstrap& bootstrap);

// The same over a new rendezvous.
Connection Join(const Settings& settings, Directory* directory = nullptr);

}  // namespace tileweave::internal
