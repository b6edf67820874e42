#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <utility>

namespace tileweave::internal {

// Owns a file descriptor, or none if negative.
class UniqueFd {
 public:
  UniqueFd() = default;
  // If the process has closed a standard stream, a new descriptor takes its number, and whatever is
  // printed would be written to it. So such a descriptor is moved.
  explicit UniqueFd(int fd) : fd_(fd) {
    if (fd < 0 || fd > STDERR_FILENO) return;
    fd_ = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(fd);
  }
  UniqueFd(UniqueFd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  UniqueFd& operator=(UniqueFd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~UniqueFd() {
    if (fd_ >= 0) close(fd_);
  }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

}  // namespace tileweave::internal
