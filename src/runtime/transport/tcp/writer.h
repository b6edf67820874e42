#pragma once

#include <cstddef>
#include <list>
#include <string>
#include <vector>

#include "runtime/transport/tcp/frame.h"
#include "runtime/transport/tcp/page_pipe.h"
#include "runtime/transport/wire.h"

namespace tileweave::internal {

// The messages on their way into one connection.
class TcpWriter {
 public:
  explicit TcpWriter(PagePipe& pipe) : pipe_(pipe) {}
  TcpWriter(const TcpWriter&) = delete;
  TcpWriter& operator=(const TcpWriter&) = delete;
  // Waits out the lease of pages that may still be read.
  ~TcpWriter();

  // Copied data stays the caller's until Keep.
  void Add(Wire::Bytes header, Wire::Bytes data, Wire::Data kind, Wire::Done done);
  void Keep();
  void AddEmpty(TcpFrame::Kind kind) { AddShort({kind}, {}, {}); }

  // The oldest lent message has been read. False if there is none.
  bool TakeBack();
  void Echo(Clock::time_point stamp) { echo_ = stamp; }

  // Writes what the socket takes, up to the end of one long frame. False if it is broken.
  bool Write(int socket);

  // Calls all that waited for their messages.
  void Drop(int socket);

  bool is_idle() const { return head_.empty() && short_.empty() && long_.empty(); }
  size_t backlog() const { return head_.size() + short_.size() + copied_; }

 private:
  struct Message {
    std::string header;
    Wire::Bytes data;
    Wire::Data kind;
    Wire::Done done;
    size_t framed = 0;
    std::vector<std::byte> copy = {};
  };

  void AddShort(TcpFrame frame, Wire::Bytes header, Wire::Bytes data);
  void BeginFrame();
  ssize_t WriteSome(int socket);
  void EndFrame();

  PagePipe& pipe_;
  std::string short_;  // Whole frames.
  std::list<Message> long_;
  // What is being written: short frames and the start of a long one, and then the rest of the first
  // long message up to its `framed` bytes.
  std::string head_;
  size_t head_written_ = 0;
  size_t body_left_ = 0;
  std::list<Wire::Done> unread_;
  Clock::time_point lent_until_;
  Clock::time_point echo_;
  size_t copied_ = 0;
};

}  // namespace tileweave::internal
