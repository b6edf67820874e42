#include "runtime/transport/tcp/private_socket.h"

#include <pthread.h>
#include <sys/epoll.h>

#include <array>
#include <mutex>
#include <set>

#include "base/check.h"

namespace tileweave::internal {
namespace {

struct OpenSockets {
  std::mutex mutex;
  std::set<int> fds;
};

OpenSockets& GetOpenSockets() {
  static auto* const sockets = new OpenSockets;
  return *sockets;
}

void CloseInChild() {
  for (const int fd : std::exchange(GetOpenSockets().fds, {})) close(fd);
  GetOpenSockets().mutex.unlock();
}

}  // namespace

PrivateSocket::PrivateSocket(FunctionRef<UniqueFd()> open) {
  static std::once_flag once;
  std::call_once(once, [] {
    pthread_atfork([] { GetOpenSockets().mutex.lock(); }, [] { GetOpenSockets().mutex.unlock(); },
                   &CloseInChild);
  });
  const std::lock_guard lock(GetOpenSockets().mutex);
  fd_ = open();
  if (fd_) GetOpenSockets().fds.insert(get());
}

PrivateSocket& PrivateSocket::operator=(PrivateSocket&& other) noexcept {
  std::swap(fd_, other.fd_);
  std::swap(epoll_, other.epoll_);
  return *this;
}

PrivateSocket::~PrivateSocket() {
  if (!fd_) return;
  Unwatch();
  const std::lock_guard lock(GetOpenSockets().mutex);
  GetOpenSockets().fds.erase(get());
  fd_ = {};
}

void PrivateSocket::Unwatch() {
  if (epoll_ >= 0) epoll_ctl(std::exchange(epoll_, -1), EPOLL_CTL_DEL, get(), nullptr);
}

void PrivateSocket::Watch(const UniqueFd& epoll, uint32_t events, int token) {
  if (epoll_ != epoll.get()) Unwatch();
  epoll_event event = {events, {.fd = token}};
  if (epoll_ctl(epoll.get(), epoll_ < 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD, get(), &event) != 0)
    ThrowErrno("cannot watch a socket");
  epoll_ = epoll.get();
}

UniqueFd OpenEpoll() {
  UniqueFd epoll(epoll_create1(EPOLL_CLOEXEC));
  if (!epoll) ThrowErrno("cannot create an epoll descriptor");
  return epoll;
}

bool ForEachEvent(const UniqueFd& epoll, FunctionRef<void(int, uint32_t)> visit) {
  std::array<epoll_event, 32> events;
  const int count = epoll_wait(epoll.get(), events.data(), events.size(), 0);
  for (int i = 0; i < count; ++i) visit(events[i].data.fd, events[i].events);
  return count > 0;
}

}  // namespace tileweave::internal
