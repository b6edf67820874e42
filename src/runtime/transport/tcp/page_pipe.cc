#include "runtime/transport/tcp/page_pipe.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <array>
#include <cerrno>
#include <csignal>

namespace tileweave::internal {
namespace {

constexpr int kPipeBytes = 1 << 20;

// splice has no MSG_NOSIGNAL.
ssize_t SpliceQuietly(int pipe, int socket, size_t bytes) {
  sigset_t broken;
  sigset_t before;
  sigemptyset(&broken);
  sigaddset(&broken, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken, &before);
  const ssize_t count = splice(pipe, nullptr, socket, nullptr, bytes, SPLICE_F_NONBLOCK);
  const int error = errno;
  const timespec no_time = {0, 0};
  // A write may succeed in part, and raise it all the same.
  if (count != static_cast<ssize_t>(bytes)) sigtimedwait(&broken, nullptr, &no_time);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  errno = error;
  return count;
}

}  // namespace

bool PagePipe::Load(std::span<const std::byte> data) {
  if (!write_end_ && !is_refused_) {
    std::array<int, 2> ends = {-1, -1};
    is_refused_ = pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0 ||
                  fcntl(ends[1], F_SETPIPE_SZ, kPipeBytes) < 0;
    read_end_ = UniqueFd(ends[0]);
    write_end_ = UniqueFd(ends[1]);
  }
  if (is_refused_) return false;
  const iovec pages = {const_cast<std::byte*>(data.data()), data.size()};
  const ssize_t count = vmsplice(write_end_.get(), &pages, 1, SPLICE_F_NONBLOCK);
  loaded_ = count > 0 ? count : 0;
  return count > 0;
}

ssize_t PagePipe::Send(int socket, std::span<const std::byte> data) {
  if (loaded_ > 0 ? socket != socket_ : !Load(data))
    return send(socket, data.data(), data.size(), MSG_NOSIGNAL);
  socket_ = socket;
  const ssize_t count = SpliceQuietly(read_end_.get(), socket, loaded_);
  if (count > 0) loaded_ -= count;
  if (count >= 0 || (errno != EPERM && errno != ENOSYS && errno != EINVAL)) return count;
  Forget(socket);
  is_refused_ = true;
  return Send(socket, data);
}

void PagePipe::Forget(int socket) {
  if (loaded_ > 0 && socket == socket_) *this = {};
}

}  // namespace tileweave::internal
