#pragma once

#include <string>
#include <vector>

#include "runtime/start/bootstrap.h"

namespace tileweave::internal {

// How a rank reaches the other hosts of its job.
struct Route {
  std::string interface;  // "eth0"
  std::string address;    // On that interface, as it is written in a URL.
  // "mlx5_0:1". Empty unless every rank has some.
  std::vector<std::string> rdma_ports = {};
};

// The active RDMA ports of this host.
std::vector<std::string> RdmaPorts();

// Collective. Takes the interface over which the ranks have met and all the `rdma_ports`, or else
// those that UCX_NET_DEVICES names.
Route AgreeOnRoute(Bootstrap& bootstrap, std::vector<std::string> rdma_ports);

}  // namespace tileweave::internal
