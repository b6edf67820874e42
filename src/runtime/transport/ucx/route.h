#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "runtime/start/bootstrap.h"

namespace tileweave::internal {

// How a rank reaches the other hosts of its job.
struct Route {
  using Key = std::array<uint64_t, 2>;

  Key key{};              // Random, and the same on all ranks.
  std::string interface;  // "eth0"
  // "mlx5_0:1". Empty unless every rank has some, since all must set up UCX alike.
  std::vector<std::string> rdma_ports = {};

  std::string Devices() const {
    std::string devices = interface;
    for (const std::string& port : rdma_ports) devices += "," + port;
    return devices;
  }
};

// The active RDMA ports of this host.
std::vector<std::string> RdmaPorts();

// Collective. Takes the interface over which the ranks have met.
Route AgreeOnRoute(Bootstrap& bootstrap);

}  // namespace tileweave::internal
