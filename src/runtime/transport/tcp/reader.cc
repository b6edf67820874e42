#include "runtime/transport/tcp/reader.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/bytes.h"

namespace tileweave::internal {

std::byte* TcpReader::NextPlace() {
  const size_t filled = current_.frame.offset + current_.frame.bytes - left_;
  std::byte* start = listener_.Place(current_.header(), current_.frame.total, filled);
  return start != nullptr ? start + filled : nullptr;
}

void TcpReader::EndMessage() {
  const TcpFrame& frame = current_.frame;
  if (frame.kind == Kind::kLent) {
    const bool is_late = Clock::now() - frame.echo > TcpFrame::kLease * 4 / 5;
    replies_.AddEmpty(is_late ? Kind::kLateReceipt : Kind::kReceipt);
    if (is_late) return unconfirmed_.push_back(current_);
  }
  listener_.Arrived(current_.header(), frame.total);
}

bool TcpReader::EndFrame() {
  const TcpFrame& frame = current_.frame;
  ++frames_;
  replies_.Echo(frame.stamp);
  switch (frame.kind) {
    case Kind::kHello:
      return true;
    case Kind::kLateReceipt:
      replies_.AddEmpty(Kind::kConfirmation);
      return replies_.TakeBack();
    case Kind::kReceipt:
      return replies_.TakeBack();
    case Kind::kConfirmation:
      if (unconfirmed_.empty()) return false;
      listener_.Arrived(unconfirmed_.front().header(), unconfirmed_.front().frame.total);
      unconfirmed_.pop_front();
      return true;
    default:
      if (frame.offset + frame.bytes == frame.total) EndMessage();
      return true;
  }
}

bool TcpReader::Parse() {
  Wire::Bytes rest(buffer_.data(), buffered_);
  while (left_ == 0 && rest.size() >= sizeof(TcpFrame)) {
    TcpFrame& frame = current_.frame;
    CopyBytes(&frame, rest.data(), sizeof(frame));
    const bool is_message = frame.kind <= Kind::kLent;
    if (frame.kind > Kind::kConfirmation || frame.header_bytes > Wire::kMaxHeaderBytes ||
        frame.bytes > frame.total || frame.offset > frame.total - frame.bytes)
      return false;
    if (rest.size() < sizeof(frame) + frame.header_bytes) break;
    CopyBytes(current_.bytes.data(), rest.data() + sizeof(frame), frame.header_bytes);
    rest = rest.subspan(sizeof(frame) + frame.header_bytes);
    if (is_message) {
      left_ = frame.bytes;
      std::byte* place = NextPlace();
      if (place == nullptr) return false;
      const size_t here = std::min(left_, rest.size());
      CopyBytes(place, rest.data(), here);
      rest = rest.subspan(here);
      left_ -= here;
    }
    if (left_ == 0 && !EndFrame()) return false;
  }
  std::memmove(buffer_.data(), rest.data(), buffered_ = rest.size());
  return true;
}

TcpReader::Outcome TcpReader::ReadOnce(int socket) {
  const bool is_direct = left_ > 0;
  std::byte* place = is_direct ? NextPlace() : buffer_.data() + buffered_;
  if (place == nullptr) return Outcome::kEnded;
  const ssize_t count = recv(socket, place, is_direct ? left_ : buffer_.size() - buffered_, 0);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return Outcome::kNothing;
  if (count <= 0) return Outcome::kEnded;
  is_direct ? left_ -= count : buffered_ += count;
  return (is_direct ? left_ > 0 || EndFrame() : Parse()) ? Outcome::kRead : Outcome::kEnded;
}

// It stops after a frame, so that the rank can post its next receive before that data is read.
TcpReader::Outcome TcpReader::Read(int socket) {
  const uint64_t before = frames_;
  const bool is_at_start = left_ == 0;
  const Outcome first = ReadOnce(socket);
  if (first != Outcome::kRead || !is_at_start || frames_ != before) return first;
  return std::max(first, ReadOnce(socket));
}

}  // namespace tileweave::internal
