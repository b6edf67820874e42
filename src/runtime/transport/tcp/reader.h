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

  // kEnded also if the connection has brought what is not valid.
  enum class Outcome : uint8_t { kNothing, kRead, kEnded };
  Outcome Read(int socket);

  bool has_heard() const { return frames_ > 0; }

 private:
  using Kind = TcpFrame::Kind;

  struct Head {
    TcpFrame frame;
    std::array<std::byte, Wire::kMaxHeaderBytes> bytes;

    Wire::Bytes header() const { return {bytes.data(), frame.header_bytes}; }
  };

  std::byte* NextPlace();
  Outcome ReadOnce(int socket);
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
  uint64_t frames_ = 0;
};

}  // namespace tileweave::internal
