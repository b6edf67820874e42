#pragma once

#include <memory>

#include "runtime/bootstrap.h"
#include "runtime/job.h"
#include "runtime/meeting_point.h"
#include "runtime/placement.h"
#include "runtime/settings.h"
#include "runtime/topology.h"
#include "runtime/transport.h"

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
