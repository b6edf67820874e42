#include "runtime/transport/ucx/inheritance.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <mutex>
#include <string>

namespace tileweave::internal {
namespace {

struct PrivateSockets {
  std::mutex mutex;
  std::map<int, ino_t> inodes;  // By descriptor, which may since have been closed and used again.
};

PrivateSockets& GetPrivateSockets() {
  static auto* const sockets = new PrivateSockets;
  return *sockets;
}

ino_t SocketInode(int fd) {
  struct stat status{};
  return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

void CloseInChild() {
  PrivateSockets& sockets = GetPrivateSockets();
  for (const auto& [fd, inode] : sockets.inodes) {
    if (SocketInode(fd) == inode) close(fd);
  }
  sockets.mutex.unlock();
}

}  // namespace

void KeepSocketsFromChildren(int epoll) {
  static std::once_flag once;
  std::call_once(once, [] {
    pthread_atfork([] { GetPrivateSockets().mutex.lock(); },
                   [] { GetPrivateSockets().mutex.unlock(); }, &CloseInChild);
  });
  std::ifstream listing("/proc/self/fdinfo/" + std::to_string(epoll));
  for (std::string word; listing >> word;) {
    int fd = -1;
    if (word != "tfd:" || !(listing >> fd)) continue;
    const ino_t inode = SocketInode(fd);
    if (inode == 0) {
      KeepSocketsFromChildren(fd);
      continue;
    }
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    const std::lock_guard lock(GetPrivateSockets().mutex);
    GetPrivateSockets().inodes[fd] = inode;
  }
}

}  // namespace tileweave::internal
