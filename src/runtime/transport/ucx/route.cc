#include "runtime/transport/ucx/route.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/random.h>

#include <filesystem>
#include <fstream>
#include <memory>

#include "base/bytes.h"
#include "base/check.h"
#include "runtime/start/socket.h"

namespace tileweave::internal {
namespace {

// Followed by the rank's IP address.
struct RouteOffer {
  Route::Key key;  // Only rank 0's is set.
  uint64_t has_rdma;
};

std::string InterfaceWith(const std::string& address) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) ThrowErrno("cannot list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, &freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if (family != AF_INET && family != AF_INET6) continue;
    std::array<char, NI_MAXHOST> host{};
    getnameinfo(entry->ifa_addr, family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6),
                host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
    if (address != host.data() && address != fmt::format("[{}]", host.data())) continue;
    const std::string name = entry->ifa_name;
    return name.substr(0, name.find(':'));  // "eth0:1" is a second address of eth0.
  }
  return "";
}

}  // namespace

std::vector<std::string> RdmaPorts() {
  using Folder = std::filesystem::directory_iterator;
  std::vector<std::string> ports;
  std::error_code ignored;
  for (const auto& device : Folder("/sys/class/infiniband", ignored)) {
    for (const auto& port : Folder(device.path() / "ports", ignored)) {
      std::string state;
      std::getline(std::ifstream(port.path() / "state"), state);
      if (state != "4: ACTIVE") continue;
      ports.push_back(device.path().filename().string() + ":" + port.path().filename().string());
    }
  }
  return ports;
}

Route AgreeOnRoute(Bootstrap& bootstrap) {
  Route route = {.interface = "", .rdma_ports = RdmaPorts()};
  RouteOffer mine = {{}, !route.rdma_ports.empty()};
  if (bootstrap.rank() == 0 && getentropy(mine.key.data(), sizeof(mine.key)) != 0)
    ThrowErrno("cannot make the job's key");
  const auto leads_out = [](const std::string& own) { return !own.empty() && !IsLoopback(own); };
  std::string address = bootstrap.OwnAddress();
  const std::vector<std::string> offers = bootstrap.AllGather(Encode(mine) + address);
  route.key = Decode<RouteOffer>(offers[0]).key;
  for (const std::string& offer : offers) {
    if (Decode<RouteOffer>(offer).has_rdma == 0) route.rdma_ports.clear();
    // A neighbour of rank 0 has met it without the network.
    const std::string other = offer.substr(sizeof(RouteOffer));
    if (!leads_out(address) && leads_out(other)) address = OwnAddressToward(other);
  }
  route.interface = leads_out(address) ? InterfaceWith(address) : "lo";
  return route;
}

}  // namespace tileweave::internal
