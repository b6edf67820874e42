#pragma once

#include <sys/types.h>

#include <cstddef>
#include <span>

#include "base/unique_fd.h"

namespace tileweave::internal {

// Hands a socket the pages of this process in place of a copy. The kernel reads them as late as
// when the receiver takes them, and does not tell when that was.
class PagePipe {
 public:
  // Like send(2) on a socket that does not block. After a partial write, the next call for that
  // socket must go on from there. It copies while the pipe holds another socket's pages, and where
  // the system refuses.
  ssize_t Send(int socket, std::span<const std::byte> data);

  // Drops what is left for that socket.
  void Forget(int socket);

 private:
  bool Load(std::span<const std::byte> data);

  UniqueFd read_end_;
  UniqueFd write_end_;
  bool is_refused_ = false;
  int socket_ = -1;
  size_t loaded_ = 0;
};

}  // namespace tileweave::internal
