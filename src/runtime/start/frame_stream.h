#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/unique_fd.h"
#include "runtime/job/wait_policy.h"

namespace tileweave::internal {

enum class FrameType : uint32_t { kHello, kData, kError };

struct Frame {
  FrameType type;
  std::string payload;
};

// Typed messages over a non-blocking socket whose other end may be anything at all.
class FrameStream {
 public:
  FrameStream() = default;
  explicit FrameStream(UniqueFd socket) : socket_(std::move(socket)) {}

  const UniqueFd& socket() const { return socket_; }

  // False if the other end is gone, or has read nothing for `patience`.
  bool Send(FrameType type, std::string_view payload, Seconds patience = Seconds(1));

  // The next frame, if all of it has arrived. Bytes that are no frame, or a frame of more than
  // `limit` bytes, end the stream.
  std::optional<Frame> TryReceive(size_t limit);

  // No more frames will arrive.
  bool ended() const { return ended_; }

 private:
  // Reads until `bytes` are buffered, if they are there.
  bool Fill(size_t bytes);

  UniqueFd socket_;
  std::string buffer_;
  bool ended_ = false;
};

}  // namespace tileweave::internal
