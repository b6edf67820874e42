#include "runtime/start/frame_stream.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/bytes.h"
#include "runtime/job/wait_policy.h"
#include "runtime/start/socket.h"

namespace tileweave::internal {
namespace {

constexpr uint64_t kMagic = 0x5641'4557'454C'4954;  // "TILEWEAV"

struct Header {
  uint64_t magic;
  FrameType type;
  uint32_t bytes;
};

}  // namespace

bool FrameStream::Send(FrameType type, std::string_view payload, Seconds patience) {
  const std::string frame =
      Encode(Header{kMagic, type, static_cast<uint32_t>(payload.size())}).append(payload);
  Deadline stalled(patience);
  for (size_t sent = 0; sent < frame.size();) {
    const ssize_t count =
        send(socket_.get(), frame.data() + sent, frame.size() - sent, MSG_NOSIGNAL);
    if (count >= 0) {
      sent += count;
      stalled = Deadline(patience);
    } else if ((errno != EAGAIN && errno != EINTR) || stalled.Expired()) {
      return false;
    } else {
      PollBriefly(socket_, POLLOUT);
    }
  }
  return true;
}

bool FrameStream::Fill(size_t bytes) {
  std::array<char, 4096> chunk;
  while (buffer_.size() < bytes && !ended_) {
    const ssize_t count =
        recv(socket_.get(), chunk.data(), std::min(chunk.size(), bytes - buffer_.size()), 0);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return false;
    ended_ = count <= 0;
    if (!ended_) buffer_.append(chunk.data(), count);
  }
  return !ended_;
}

std::optional<Frame> FrameStream::TryReceive(size_t limit) {
  if (!Fill(sizeof(Header))) return std::nullopt;
  const auto header = Decode<Header>(buffer_);
  ended_ = header.magic != kMagic || header.type > FrameType::kError || header.bytes > limit;
  if (!Fill(sizeof(Header) + header.bytes)) return std::nullopt;
  Frame frame = {header.type, buffer_.substr(sizeof(Header))};
  buffer_.clear();
  return frame;
}

}  // namespace tileweave::internal
