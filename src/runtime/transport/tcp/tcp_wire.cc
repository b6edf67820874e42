#include "runtime/transport/tcp/tcp_wire.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/check.h"

namespace tileweave::internal {
namespace {

constexpr int kSwitchboardToken = -1;

// So that a firewall does not forget an idle connection.
void KeepAlive(const PrivateSocket& socket) {
  const int on = 1;
  const int idle_seconds = 60;
  setsockopt(socket.get(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
  setsockopt(socket.get(), IPPROTO_TCP, TCP_KEEPIDLE, &idle_seconds, sizeof(idle_seconds));
}

void ReplaceBbr(const PrivateSocket& socket) {
  std::array<char, 17> name{};
  socklen_t size = name.size() - 1;
  getsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, name.data(), &size);
  if (!std::string_view(name.data()).starts_with("bbr")) return;
  for (const std::string_view other : {"cubic", "reno"}) {  // Anyone may choose the last.
    if (setsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, other.data(), other.size()) == 0)
      return;
  }
}

}  // namespace

TcpWire::TcpWire(Listener& listener, int rank, const std::string& address)
    : listener_(listener), switchboard_(*this, rank, address) {
  epoll_event event = {EPOLLIN, {.fd = kSwitchboardToken}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, switchboard_.events().get(), &event) != 0)
    ThrowErrno("cannot watch a socket");
}

void TcpWire::AvoidPacing() {
  avoids_pacing_ = true;
  for (const auto& [peer, connection] : connections_) ReplaceBbr(connection.socket);
}

void TcpWire::Call(int peer) {
  if (!With(peer).socket) switchboard_.Call(peer);
}

void TcpWire::Send(int peer, Bytes header, Bytes data, Data kind, Done done) {
  Call(peer);
  Connection& connection = With(peer);
  connection.writer.Add(header, data, kind, std::move(done));
  if (!connection.awaits_room) Write(peer, connection);
  connection.writer.Keep();
}

void TcpWire::Write(int peer, Connection& connection) {
  if (connection.socket && !connection.is_broken &&
      !connection.writer.Write(connection.socket.get())) {
    connection.is_broken = true;
    shutdown(connection.socket.get(), SHUT_RDWR);  // So that reading comes to an end.
  }
  if (connection.is_broken) connection.writer.Drop(connection.socket.get());
  const bool awaits_room = connection.socket && !connection.writer.is_idle();
  if (std::exchange(connection.awaits_room, awaits_room) != awaits_room && connection.socket)
    connection.socket.Watch(epoll_, awaits_room ? EPOLLIN | EPOLLOUT : EPOLLIN, peer);
}

size_t TcpWire::backlog() const {
  size_t bytes = 0;
  for (const auto& [peer, connection] : connections_) bytes += connection.writer.backlog();
  return bytes;
}

bool TcpWire::Serve(int peer, Connection& connection, uint32_t events) {
  using enum TcpReader::Outcome;
  const bool had_heard = connection.reader.has_heard();
  TcpReader::Outcome outcome = kNothing;
  try {
    if (events != EPOLLOUT) outcome = connection.reader.Read(connection.socket.get());
  } catch (...) {  // The reader has lost its place.
    Failed(peer, /*refused=*/false);
    throw;
  }
  if (outcome == kEnded) Failed(peer, /*refused=*/!connection.reader.has_heard());
  if (outcome == kRead && !had_heard && connection.reader.has_heard()) listener_.Met(peer);
  if ((events & EPOLLOUT) != 0 || !connection.awaits_room) Write(peer, connection);
  return outcome != kNothing;
}

bool TcpWire::Progress() {
  // Asking which socket is ready costs as much as reading the only one.
  if (connections_.size() == 1 && switchboard_.is_idle()) {
    auto& [peer, connection] = *connections_.begin();
    if (connection.socket && !connection.awaits_room) return Serve(peer, connection, EPOLLIN);
  }
  return ForEachEvent(epoll_, [&](int peer, uint32_t events) {
    peer == kSwitchboardToken ? switchboard_.Progress() : void(Serve(peer, With(peer), events));
  });
}

void TcpWire::Connected(int peer, PrivateSocket socket) {
  KeepAlive(socket);
  if (avoids_pacing_) ReplaceBbr(socket);
  socket.Watch(epoll_, EPOLLIN, peer);
  Connection& connection = With(peer);
  connection.socket = std::move(socket);
  connection.writer.AddEmpty(TcpFrame::Kind::kHello);
  Write(peer, connection);
}

void TcpWire::Failed(int peer, bool refused) {
  Connection& connection = With(peer);
  connection.writer.Drop(connection.socket.get());
  connection.is_broken = true;
  connection.awaits_room = false;
  connection.socket = {};
  refused ? listener_.Missed(peer) : listener_.Lost(peer);
}

}  // namespace tileweave::internal
