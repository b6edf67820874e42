#include "runtime/transport/tcp/writer.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <thread>

#include "base/arithmetic.h"

namespace tileweave::internal {
namespace {

using Data = Wire::Data;

constexpr size_t kShortBytes = kKiB;
constexpr size_t kFrameBytes = kMiB;

void Append(std::string& text, Wire::Bytes bytes) {
  text.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}

}  // namespace

TcpWriter::~TcpWriter() {
  if (!unread_.empty()) std::this_thread::sleep_until(lent_until_);
}

void TcpWriter::AddShort(TcpFrame frame, Wire::Bytes header, Wire::Bytes data) {
  frame.stamp = Clock::now();
  frame.echo = echo_;
  if (frame.kind == TcpFrame::Kind::kLent) lent_until_ = frame.stamp + TcpFrame::kLease;
  for (const Wire::Bytes part : {Wire::Bytes(std::as_bytes(std::span(&frame, 1))), header, data})
    Append(short_, part);
}

void TcpWriter::Add(Wire::Bytes header, Wire::Bytes data, Data kind, Wire::Done done) {
  if (data.size() > kShortBytes) {
    long_.push_back({"", data, kind, std::move(done)});
    return Append(long_.back().header, header);
  }
  AddShort({TcpFrame::Kind::kPlain, static_cast<uint16_t>(header.size()),
            static_cast<uint32_t>(data.size()), 0, data.size()},
           header, data);
  if (done) done();
}

void TcpWriter::Keep() {
  if (long_.empty() || long_.back().kind != Data::kCopied || !long_.back().copy.empty()) return;
  Message& message = long_.back();
  message.copy.assign(message.data.begin(), message.data.end());
  message.data = message.copy;
  copied_ += message.copy.size();
}

bool TcpWriter::TakeBack() {
  if (unread_.empty()) return false;
  if (unread_.front()) unread_.front()();
  unread_.pop_front();
  return true;
}

void TcpWriter::BeginFrame() {
  if (!long_.empty()) {
    Message& message = long_.front();
    body_left_ = std::min(kFrameBytes, message.data.size() - message.framed);
    AddShort({message.kind == Data::kLent ? TcpFrame::Kind::kLent : TcpFrame::Kind::kPlain,
              static_cast<uint16_t>(message.header.size()), static_cast<uint32_t>(body_left_),
              message.framed, message.data.size()},
             std::as_bytes(std::span(message.header)), {});
    message.framed += body_left_;
  }
  head_.swap(short_);
}

ssize_t TcpWriter::WriteSome(int socket) {
  const std::span head = std::span(head_).subspan(head_written_);
  if (body_left_ == 0) return send(socket, head.data(), head.size(), MSG_NOSIGNAL);
  const Message& message = long_.front();
  const Wire::Bytes body = message.data.subspan(message.framed - body_left_, body_left_);
  if (message.kind == Data::kLent) {
    return head.empty() ? pipe_.Send(socket, body)
                        : send(socket, head.data(), head.size(), MSG_NOSIGNAL | MSG_MORE);
  }
  std::array<iovec, 2> parts = {
      {{head.data(), head.size()}, {const_cast<std::byte*>(body.data()), body.size()}}};
  msghdr both{};
  both.msg_iov = parts.data();
  both.msg_iovlen = parts.size();
  return sendmsg(socket, &both, MSG_NOSIGNAL);
}

void TcpWriter::EndFrame() {
  head_.clear();
  head_written_ = 0;
  if (long_.empty() || long_.front().framed < long_.front().data.size()) return;
  Message& message = long_.front();
  if (message.kind == Data::kLent) {
    unread_.push_back(std::move(message.done));
  } else if (message.done) {
    message.done();
  }
  copied_ -= message.copy.size();
  long_.pop_front();
}

bool TcpWriter::Write(int socket) {
  if (is_idle()) return true;
  if (head_.empty()) BeginFrame();
  while (head_written_ < head_.size() || body_left_ > 0) {
    const ssize_t count = WriteSome(socket);
    if (count < 0) return errno == EAGAIN || errno == EINTR;
    const size_t of_head = std::min<size_t>(count, head_.size() - head_written_);
    head_written_ += of_head;
    body_left_ -= count - of_head;
  }
  EndFrame();
  return true;
}

void TcpWriter::Drop(int socket) {
  pipe_.Forget(socket);
  for (Message& message : std::exchange(long_, {})) unread_.push_back(std::move(message.done));
  for (const Wire::Done& done : std::exchange(unread_, {})) {
    if (done) done();
  }
  head_ = short_ = {};
  head_written_ = body_left_ = copied_ = 0;
}

}  // namespace tileweave::internal
