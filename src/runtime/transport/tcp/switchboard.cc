#include "runtime/transport/tcp/switchboard.h"

#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "base/bytes.h"
#include "base/check.h"
#include "runtime/start/socket.h"

namespace tileweave::internal {
namespace {

constexpr int kPortToken = -1;

// Connections that have not said who they are, beyond one for each rank. Then the oldest goes.
constexpr int64_t kSpareHandshakes = 64;

}  // namespace

Switchboard::Switchboard(Listener& listener, int rank, const std::string& address)
    : listener_(listener),
      rank_(rank),
      port_([&] { return ListenOnFreePort(address); }),
      own_{{}, UrlOf(port_.fd())} {
  if (getentropy(own_.key.data(), sizeof(own_.key)) != 0) ThrowErrno("cannot make a key");
}

void Switchboard::Introduce(std::vector<Contact> contacts) {
  contacts_ = std::move(contacts);
  peers_.resize(contacts_.size());
  port_.Watch(epoll_, EPOLLIN | EPOLLET, kPortToken);
}

int Switchboard::Begin(PrivateSocket socket, int peer) {
  const int token = next_token_;
  next_token_ = token == INT32_MAX ? 0 : token + 1;
  socket.Watch(epoll_, EPOLLIN | EPOLLOUT | EPOLLET, token);
  handshakes_[token] = {std::move(socket), peer};
  return token;
}

void Switchboard::Call(int peer) {
  Peer& state = peers_[peer];
  if (state.is_connected || std::exchange(state.is_called, true)) return;
  PrivateSocket socket([&] { return Endpoint(contacts_[peer].url).StartConnecting(); });
  if (!socket) return listener_.Failed(peer, /*refused=*/false);
  state.handshake = Begin(std::move(socket), peer);
}

void Switchboard::StopListening() {
  port_ = {};
  std::erase_if(handshakes_, [](const auto& entry) { return entry.second.peer == kStranger; });
}

void Switchboard::Progress() {
  ForEachEvent(epoll_, [&](int token, uint32_t /*events*/) {
    token == kPortToken ? Accept() : Continue(token);
  });
}

void Switchboard::Accept() {
  const auto is_stranger = [](const auto& entry) { return entry.second.peer == kStranger; };
  while (port_) {
    PrivateSocket socket([&] { return TryAccept(port_.fd()); });
    if (!socket) return;
    Continue(Begin(std::move(socket), kStranger));
    if (std::ranges::count_if(handshakes_, is_stranger) > std::ssize(peers_) + kSpareHandshakes)
      handshakes_.erase(std::ranges::find_if(handshakes_, is_stranger));
  }
}

bool Switchboard::Greet(const PrivateSocket& socket, int peer) const {
  const Greeting greeting = {contacts_[peer].key, rank_};
  return send(socket.get(), &greeting, sizeof(greeting), MSG_NOSIGNAL) == sizeof(greeting);
}

// Returns 0 once the other end's greeting is there, and until then an errno.
int Switchboard::Exchange(Handshake& handshake) const {
  if (handshake.peer != kStranger && !handshake.has_greeted) {
    if (!Greet(handshake.socket, handshake.peer)) return errno;
    handshake.has_greeted = true;
  }
  while (handshake.heard.size() < sizeof(Greeting)) {
    std::array<char, sizeof(Greeting)> bytes;
    const ssize_t count =
        recv(handshake.socket.get(), bytes.data(), bytes.size() - handshake.heard.size(), 0);
    if (count <= 0) return count == 0 ? ECONNRESET : errno;
    handshake.heard.append(bytes.data(), count);
  }
  return 0;
}

void Switchboard::Continue(int token) {
  const auto entry = handshakes_.find(token);
  if (entry == handshakes_.end()) return;
  const int error = Exchange(entry->second);
  if (error == EAGAIN) return;
  auto [socket, called, has_greeted, heard] = std::move(handshakes_.extract(entry).mapped());
  const auto [key, sender] = Decode<Greeting>(heard);
  const bool is_rank =
      error == 0 && IsSameKey(key, own_.key) && sender >= 0 && sender < std::ssize(peers_);
  if (called == kStranger) {
    if (is_rank) Answer(static_cast<int>(sender), std::move(socket));
    return;
  }
  Peer& state = peers_[called];
  state.handshake = -1;
  PrivateSocket rival = std::move(state.rival);
  if (is_rank && sender == called) {
    state.is_connected = true;
    return listener_.Connected(called, std::move(socket));
  }
  if (rival) return Answer(called, std::move(rival));
  listener_.Failed(called,
                   error == 0 || error == ECONNREFUSED || error == ECONNRESET || error == EPIPE);
}

void Switchboard::Answer(int peer, PrivateSocket socket) {
  Peer& state = peers_[peer];
  if (state.is_connected) return;
  if (state.handshake >= 0 && rank_ < peer) {
    state.rival = std::move(socket);
    return;
  }
  handshakes_.erase(std::exchange(state.handshake, -1));
  state.is_connected = true;
  Greet(socket, peer);  // If this fails, so does the first read.
  listener_.Connected(peer, std::move(socket));
}

}  // namespace tileweave::internal
