#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "runtime/transport/tcp/private_socket.h"
#include "runtime/transport/wire.h"

namespace tileweave::internal {

// Makes one connection for a pair of ranks, when either first wants it. Nothing blocks.
//
// The caller shows the key of the rank that it calls, which answers with the caller's. So nothing
// but a greeting is ever read from a stranger, and one that has taken over the port of a rank that
// is gone learns no key in use. If two ranks call each other at once, the lower one's call counts.
class Switchboard {
 public:
  struct Contact {
    Key key;
    std::string url;
  };

  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void Connected(int peer, PrivateSocket socket) = 0;
    // If `refused`, its host is there and the rank is not.
    virtual void Failed(int peer, bool refused) = 0;
  };

  // Listens on a free port of that address.
  Switchboard(Listener& listener, int rank, const std::string& address);

  const Contact& own() const { return own_; }
  void Introduce(std::vector<Contact> contacts);

  // Only the first call for a peer has effect.
  void Call(int peer);
  void StopListening();
  bool is_idle() const { return !port_ && handshakes_.empty(); }

  // Readable when Progress has something to do.
  const UniqueFd& events() const { return epoll_; }
  void Progress();

 private:
  static constexpr int kStranger = -1;

  struct Greeting {
    Key key;
    int64_t sender;
  };

  struct Handshake {
    PrivateSocket socket;
    int peer = kStranger;
    bool has_greeted = false;
    std::string heard = {};
  };

  struct Peer {
    bool is_called = false;
    bool is_connected = false;
    int handshake = -1;   // The token of this rank's call, while that is unanswered.
    PrivateSocket rival;  // The peer's own call meanwhile.
  };

  int Begin(PrivateSocket socket, int peer);
  void Accept();
  int Exchange(Handshake& handshake) const;
  void Continue(int token);
  bool Greet(const PrivateSocket& socket, int peer) const;
  void Answer(int peer, PrivateSocket socket);

  Listener& listener_;
  int rank_;
  UniqueFd epoll_ = OpenEpoll();
  PrivateSocket port_;
  Contact own_;
  std::vector<Contact> contacts_;
  std::vector<Peer> peers_;
  std::map<int, Handshake> handshakes_;  // By token, and so by age.
  int next_token_ = 0;
};

}  // namespace tileweave::internal
