#include "runtime/transport/ucx/ports.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <set>
#include <thread>

#include "base/bytes.h"
#include "base/check.h"
#include "base/hash.h"
#include "base/unique_fd.h"

namespace tileweave::internal {
namespace {

constexpr size_t kPortBytes = sizeof(in_port_t);

std::vector<int> OpenDescriptors() {
  std::vector<int> fds;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
    fds.push_back(std::stoi(entry.path().filename()));
  return fds;
}

// The port and then the IP address of one end of a socket, as they travel; empty if it has none.
std::string EndOf(int fd, int (*get)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage end{};
  socklen_t size = sizeof(end);
  if (get(fd, reinterpret_cast<sockaddr*>(&end), &size) != 0) return "";
  const auto join = [](in_port_t port, const auto& address) {
    return Encode(port) + std::string(reinterpret_cast<const char*>(&address), sizeof(address));
  };
  const auto* v4 = reinterpret_cast<const sockaddr_in*>(&end);
  const auto* v6 = reinterpret_cast<const sockaddr_in6*>(&end);
  if (end.ss_family == AF_INET) return join(v4->sin_port, v4->sin_addr);
  return end.ss_family == AF_INET6 ? join(v6->sin6_port, v6->sin6_addr) : "";
}

std::string ListeningAddress(int fd) {
  int listens = 0;
  socklen_t size = sizeof(listens);
  getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size);
  return listens != 0 ? EndOf(fd, &getsockname) : "";
}

// The epoll descriptors that watch `fd`.
std::vector<int> WatchersOf(int fd) {
  std::vector<int> watchers = OpenDescriptors();
  std::erase_if(watchers, [&](int epoll) {
    std::ifstream listing("/proc/self/fdinfo/" + std::to_string(epoll));
    int watched = -1;
    for (std::string word; watched != fd && listing >> word;) {
      if (word == "tfd:") listing >> watched;
    }
    return watched != fd;
  });
  return watchers;
}

// UCX still means to stop watching the descriptor, and to close it. So it gets a silent one.
void StopListening(int fd) {
  // A rank's connection may be made and not yet accepted.
  pollfd backlog = {fd, POLLIN, 0};
  for (const Deadline deadline(Seconds(1)); poll(&backlog, 1, 0) > 0 && !deadline.Expired();)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  const std::vector<int> watchers = WatchersOf(fd);
  const UniqueFd listener(fcntl(fd, F_DUPFD_CLOEXEC, 0));
  const UniqueFd silent(eventfd(0, EFD_CLOEXEC));
  for (const int epoll : watchers) epoll_ctl(epoll, EPOLL_CTL_DEL, fd, nullptr);
  if (dup3(silent.get(), fd, O_CLOEXEC) < 0) ThrowErrno("cannot close UCX's port");
  shutdown(listener.get(), SHUT_RDWR);  // Even if a child process has inherited it.
  epoll_event nothing{};
  for (const int epoll : watchers) epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &nothing);
}

}  // namespace

UcxPorts::UcxPorts(FunctionRef<std::string()> open) {
  static std::mutex mutex;  // Or another job's worker would seem to be this one.
  const std::lock_guard lock(mutex);
  std::set<std::string> earlier = {""};
  for (const int fd : OpenDescriptors()) earlier.insert(ListeningAddress(fd));
  const std::string worker = open();
  for (const int fd : OpenDescriptors()) {
    const std::string address = ListeningAddress(fd);
    if (!earlier.contains(address) && worker.find(address.substr(0, kPortBytes)) != worker.npos)
      listeners_.push_back({fd, address});
  }
}

void UcxPorts::Close(Bootstrap& bootstrap) {
  for (const Listener& listener : listeners_) StopListening(listener.fd);
  std::vector<std::pair<int, std::string>> accepted;
  std::string made;
  for (const int fd : OpenDescriptors()) {
    const std::string own = EndOf(fd, &getsockname);
    const std::string other = EndOf(fd, &getpeername);
    if (other.empty()) continue;
    if (std::ranges::count(listeners_, own, &Listener::address) > 0) {
      accepted.emplace_back(fd, other + own);
    } else {
      made += Encode(Hash(own + other));
    }
  }
  std::vector<uint64_t> ours;
  for (const std::string& list : bootstrap.AllGather(made)) {
    for (size_t at = 0; at < list.size(); at += sizeof(uint64_t))
      ours.push_back(Decode<uint64_t>(std::string_view(list).substr(at)));
  }
  std::ranges::sort(ours);
  for (const auto& [fd, ends] : accepted) {
    if (std::ranges::binary_search(ours, Hash(ends))) continue;
    // UCX may have closed it meanwhile, and the number may be another file's by now.
    const UniqueFd held(fcntl(fd, F_DUPFD_CLOEXEC, 0));
    if (EndOf(held.get(), &getpeername) + EndOf(held.get(), &getsockname) == ends)
      shutdown(held.get(), SHUT_RDWR);
  }
  listeners_.clear();
}

}  // namespace tileweave::internal
