#pragma once

#include <array>
#include <cstddef>
#include <list>

#include "base/arithmetic.h"
#include "runtime/transport/tcp/frame.h"
#include "runtime/transport/tcp/writer.h"
#include "runtime/transport/wire.h"

namespace tileweave::internal {

// The messages that come out of one connection. Beyond its first few KiB, a frame's data goes from
// the socket straight to its place.
class TcpReader {
 public:
  TcpReader(Wire::Listener& listener, TcpWriter& replies)
      : listener_(listener), replies_(replies) {}

  // False if the connection has ended, or has brought what is not valid.
  bool Read(int socket);

  bool has_heard() const { return has_heard_; }

 private:
  using Kind = TcpFrame::Kind;

  struct Head {
    TcpFrame frame;
    std::array<std::byte, Wire::kMaxHeaderBytes> bytes;

    Wire::Bytes header() const { return {bytes.data(), frame.header_bytes}; }
  };

  std::byte* NextPlace();
  bool Parse();
  bool EndFrame();
  void EndMessage();

  Wire::Listener& listener_;
  TcpWriter& replies_;
  std::array<std::byte, 8 * kKiB + sizeof(Head)> buffer_;
  size_t buffered_ = 0;
  Head current_{};
  size_t left_ = 0;  // Of its data.
  std::list<Head> unconfirmed_;
  bool has_heard_ = false;
};

}  // namespace tileweave::internal
