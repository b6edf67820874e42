#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/transport/tcp/reader.h"
#include "runtime/transport/tcp/switchboard.h"
#include "runtime/transport/tcp/writer.h"

namespace tileweave::internal {

// A pair's connection and its buffers are made for their first message. Send, Call and Progress
// throw kSystem if the system has no socket to give.
class TcpWire final : public Wire, Switchboard::Listener {
 public:
  class Listener : public Wire::Listener {
   public:
    // The first frame has come.
    virtual void Met(int peer) = 0;
    // The peer was gone before that.
    virtual void Missed(int peer) = 0;
  };

  TcpWire(Listener& listener, int rank, const std::string& address);

  Switchboard& switchboard() { return switchboard_; }

  // For a fast link. BBR spaces packets out by the rate that it has last seen, which there holds up
  // each burst.
  void AvoidPacing();

  void Call(int peer);
  // Whether either has called the other.
  bool Knows(int peer) const { return connections_.contains(peer); }

  void Send(int peer, Bytes header, Bytes data, Data kind, Done done) override;
  size_t backlog() const override;
  bool Progress() override;
  int Arm() override { return epoll_.get(); }

 private:
  struct Connection {
    explicit Connection(TcpWire& wire) : writer(wire.pipe_), reader(wire.listener_, writer) {}

    TcpWriter writer;
    TcpReader reader;
    PrivateSocket socket;
    bool is_broken = false;  // What has come may still be read.
    bool awaits_room = false;
  };

  Connection& With(int peer) { return connections_.try_emplace(peer, *this).first->second; }
  bool Serve(int peer, Connection& connection, uint32_t events);
  void Write(int peer, Connection& connection);
  void Connected(int peer, PrivateSocket socket) override;
  void Failed(int peer, bool refused) override;

  Listener& listener_;
  UniqueFd epoll_ = OpenEpoll();
  PagePipe pipe_;
  Switchboard switchboard_;
  std::map<int, Connection> connections_;
  bool avoids_pacing_ = false;
};

}  // namespace tileweave::internal
