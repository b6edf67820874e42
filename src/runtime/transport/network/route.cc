#include "runtime/transport/network/route.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <memory>
#include <sstream>

#include "base/check.h"
#include "base/text.h"
#include "runtime/start/socket.h"

namespace tileweave::internal {
namespace {

// One for each address of this host, those of IPv4 first.
std::vector<Route> Interfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) ThrowErrno("cannot list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, &freeifaddrs);
  std::vector<Route> routes;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
      if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != family) continue;
      std::array<char, NI_MAXHOST> host{};
      getnameinfo(entry->ifa_addr, family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6),
                  host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
      const std::string name = entry->ifa_name;  // "eth0:1" is a second address of eth0.
      routes.push_back({name.substr(0, name.find(':')),
                        family == AF_INET ? host.data() : fmt::format("[{}]", host.data())});
    }
  }
  return routes;
}

// As for UCX, it is "all", a list, or "^" and a list of those to leave out.
class DeviceChoice {
 public:
  DeviceChoice() {
    std::istringstream list(text_ == "all" ? "" : text_.substr(excludes_ ? 1 : 0));
    for (std::string name; std::getline(list, name, ',');) names_.emplace_back(Trim(name));
  }

  const std::string& text() const { return text_; }
  bool names_some() const { return !excludes_ && !names_.empty(); }
  bool Allows(const std::string& device) const {
    return (std::ranges::count(names_, device) > 0) == names_some();
  }

 private:
  std::string text_ = GetEnv("UCX_NET_DEVICES").value_or("all");
  bool excludes_ = text_.starts_with('^');
  std::vector<std::string> names_;
};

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

Route AgreeOnRoute(Bootstrap& bootstrap, std::vector<std::string> rdma_ports) {
  const DeviceChoice choice;
  std::erase_if(rdma_ports, [&](const std::string& port) { return !choice.Allows(port); });
  const bool names_rdma = !rdma_ports.empty();
  const auto leads_out = [](const std::string& own) { return !own.empty() && !IsLoopback(own); };
  std::string address = bootstrap.OwnAddress();
  for (const std::string& offer : bootstrap.AllGather((names_rdma ? "+" : "-") + address)) {
    if (offer[0] == '-') rdma_ports.clear();
    // A neighbour of rank 0 has met it without the network.
    if (!leads_out(address) && leads_out(offer.substr(1)))
      address = OwnAddressToward(offer.substr(1));
  }
  if (!leads_out(address)) address = "127.0.0.1";
  const std::vector<Route> all = Interfaces();
  const auto met = std::ranges::find(all, address, &Route::address);
  Route route = met != all.end() ? *met : Route{address, address};
  if (!choice.Allows(route.interface)) {
    const auto named = std::ranges::find_if(all, [&](const Route& each) {
      return choice.Allows(each.interface) && (choice.names_some() || !IsLoopback(each.address));
    });
    Require(named != all.end() || names_rdma,
            "UCX_NET_DEVICES is '{}'; it must leave an interface that has an address, or an active "
            "RDMA port",
            Printable(choice.text()));
    if (named != all.end()) route = *named;
  }
  route.rdma_ports = std::move(rdma_ports);
  return route;
}

}  // namespace tileweave::internal
