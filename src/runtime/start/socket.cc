#include "runtime/start/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstring>
#include <system_error>
#include <vector>

#include <array>
#include "base/check.h"
#include "base/hash.h"
#include "base/text.h"
#include "runtime/job/wait_policy.h"

namespace tileweave::internal {
namespace {

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t size = sizeof(storage);

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
};

SocketAddress LocalAddress(const std::string& name) {
  // The user id keeps two users' jobs of one name apart; the hash bounds the length.
  const std::string path = fmt::format("tileweave-{}-{:016x}", geteuid(), Hash(name));
  SocketAddress address;
  auto* local = reinterpret_cast<sockaddr_un*>(&address.storage);
  local->sun_family = AF_UNIX;
  std::memcpy(local->sun_path + 1, path.data(), path.size());
  address.size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + path.size());
  return address;
}

std::vector<SocketAddress> Resolve(const std::string& host, const std::string& port,
                                   std::string& why) {
  if (port.empty()) return {LocalAddress(host)};
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = AI_NUMERICSERV;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), port.c_str(), &hints, &found); error != 0) {
    why = gai_strerror(error);
    return {};
  }
  std::vector<SocketAddress> addresses;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    SocketAddress& address = addresses.emplace_back();
    std::memcpy(&address.storage, entry->ai_addr, entry->ai_addrlen);
    address.size = entry->ai_addrlen;
  }
  freeaddrinfo(found);
  return addresses;
}

void Enable(const UniqueFd& socket, int level, int option) {
  const int on = 1;
  setsockopt(socket.get(), level, option, &on, sizeof(on));
}

UniqueFd OpenSocket(const SocketAddress& address) {
  const int family = address.storage.ss_family;
  UniqueFd fd(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd && errno != EAFNOSUPPORT) ThrowErrno("cannot open a socket");
  if (fd && family != AF_UNIX) {
    Enable(fd, SOL_SOCKET, SO_REUSEADDR);  // A restart must not wait for TIME_WAIT.
    Enable(fd, IPPROTO_TCP, TCP_NODELAY);
  }
  return fd;
}

// TCP lets a socket connect to itself if it happens to be given the port that it is calling.
bool IsConnectedToItself(const UniqueFd& fd) {
  SocketAddress self;
  SocketAddress peer;
  return getsockname(fd.get(), self.get(), &self.size) == 0 &&
         getpeername(fd.get(), peer.get(), &peer.size) == 0 && self.size == peer.size &&
         std::memcmp(self.get(), peer.get(), self.size) == 0;
}

ucred PeerCredentials(const UniqueFd& socket) {
  ucred peer = {0, static_cast<uid_t>(-1), static_cast<gid_t>(-1)};
  socklen_t size = sizeof(peer);
  getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

// Returns 0 or an errno.
int Connect(const UniqueFd& fd, SocketAddress& address) {
  if (!fd) return EAFNOSUPPORT;
  if (connect(fd.get(), address.get(), address.size) != 0) {
    if (errno != EINPROGRESS) return errno;
    pollfd waiting = {fd.get(), POLLOUT, 0};
    if (poll(&waiting, 1, 1000) <= 0) return ETIMEDOUT;
    int error = 0;
    socklen_t size = sizeof(error);
    getsockopt(fd.get(), SOL_SOCKET, SO_ERROR, &error, &size);
    if (error != 0) return error;
  }
  return IsConnectedToItself(fd) ? ECONNREFUSED : 0;
}

std::string Unbracketed(const std::string& host) {
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

// The numeric host and port of a socket's own end.
std::pair<std::string, std::string> OwnName(const UniqueFd& fd) {
  SocketAddress own;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (getsockname(fd.get(), own.get(), &own.size) != 0 ||
      getnameinfo(own.get(), own.size, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    ThrowErrno("cannot read the address of a socket");
  }
  const bool v6 = own.storage.ss_family == AF_INET6;
  return {v6 ? fmt::format("[{}]", host.data()) : host.data(), port.data()};
}

UniqueFd ListenAt(const std::string& host, const std::string& port, std::string_view shown) {
  std::string why;
  for (SocketAddress& address : Resolve(host, port, why)) {
    UniqueFd fd = OpenSocket(address);
    if (fd && bind(fd.get(), address.get(), address.size) == 0 && listen(fd.get(), 4096) == 0) {
      return fd;
    }
    const int error = errno;
    why = std::generic_category().message(error);
    // On a name's second address, this job would share its port with another.
    if (error == EADDRINUSE) break;
  }
  Throw(ErrorKind::kSystem, "cannot listen on {}: {}", shown, why);
}

}  // namespace

Endpoint::Endpoint(std::string_view url) : url_(url) {
  constexpr std::string_view kLocal = "local://";
  constexpr std::string_view kTcp = "tcp://";
  if (url.starts_with(kLocal) && url.size() > kLocal.size()) {
    host_ = url.substr(kLocal.size());
    return;
  }
  const size_t colon = url.rfind(':');
  Require(url.starts_with(kTcp) && colon > kTcp.size() && url.back() != ']',
          "the rendezvous is '{}'; it must be tcp://host:port or local://name", Printable(url));
  host_ = Unbracketed(std::string(url.substr(kTcp.size(), colon - kTcp.size())));
  port_ = std::to_string(ParseInteger("the rendezvous port", url.substr(colon + 1), 1, 65535));
}

UniqueFd Endpoint::Listen() const { return ListenAt(host_, port_, url_); }

UniqueFd ListenOnFreePort(const std::string& host) {
  return ListenAt(Unbracketed(host), "0", host);
}

std::string UrlOf(const UniqueFd& listener) {
  const auto [host, port] = OwnName(listener);
  return fmt::format("tcp://{}:{}", host, port);
}

std::string OwnAddressOf(const UniqueFd& socket) {
  return IsUnixSocket(socket) ? "" : OwnName(socket).first;
}

bool IsLoopback(std::string_view address) {
  return address.starts_with("127.") || address.starts_with("[::1]");
}

std::string OwnAddressToward(const std::string& host) {
  std::string why;
  for (SocketAddress& address : Resolve(Unbracketed(host), "9", why)) {
    // Connecting a datagram socket only looks up the route.
    const UniqueFd fd(socket(address.storage.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (fd && connect(fd.get(), address.get(), address.size) == 0) return OwnName(fd).first;
    why = std::generic_category().message(errno);
  }
  Throw(ErrorKind::kSystem, "cannot find a route to '{}': {}", Printable(host), why);
}

UniqueFd Endpoint::TryConnect(std::string& why) const {
  for (SocketAddress& address : Resolve(host_, port_, why)) {
    UniqueFd fd = OpenSocket(address);
    if (const int error = Connect(fd, address); error != 0) {
      why = std::generic_category().message(error);
    } else if (is_local() && !IsSameUser(fd)) {
      why = "another user is listening there";
    } else {
      return fd;
    }
  }
  return {};
}

UniqueFd Endpoint::StartConnecting() const {
  std::string why;
  for (SocketAddress& address : Resolve(host_, port_, why)) {
    UniqueFd fd = OpenSocket(address);
    if (!fd) continue;
    if (connect(fd.get(), address.get(), address.size) == 0 || errno == EINPROGRESS ||
        errno == ECONNREFUSED)
      return fd;
  }
  return {};
}

UniqueFd TryAccept(const UniqueFd& listener) {
  UniqueFd fd(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!fd && (errno == EMFILE || errno == ENFILE)) ThrowErrno("cannot accept a connection");
  return fd;
}

bool IsUnixSocket(const UniqueFd& socket) {
  SocketAddress own;
  return getsockname(socket.get(), own.get(), &own.size) == 0 && own.storage.ss_family == AF_UNIX;
}

bool IsSameUser(const UniqueFd& socket) { return PeerCredentials(socket).uid == geteuid(); }

pid_t PeerProcess(const UniqueFd& socket) { return PeerCredentials(socket).pid; }

bool PollBriefly(const UniqueFd& fd, int16_t events) {
  pollfd waiting = {fd.get(), events, 0};
  return poll(&waiting, 1, kCheckInterval.count()) > 0;
}

}  // namespace tileweave::internal
