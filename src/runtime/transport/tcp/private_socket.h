#pragma once

#include <utility>

#include "base/function_ref.h"
#include "base/unique_fd.h"

namespace tileweave::internal {

// A socket that an epoll descriptor watches and that forked children close. Otherwise a data loader
// would hide its killed parent's death.
class PrivateSocket {
 public:
  PrivateSocket() = default;
  explicit PrivateSocket(FunctionRef<UniqueFd()> open);
  PrivateSocket(PrivateSocket&& other) noexcept { *this = std::move(other); }
  PrivateSocket& operator=(PrivateSocket&& other) noexcept;
  ~PrivateSocket();

  const UniqueFd& fd() const { return fd_; }
  int get() const { return fd_.get(); }
  explicit operator bool() const { return static_cast<bool>(fd_); }

  // From now on only `epoll`, which must outlive this, reports those `events`, with `token`.
  void Watch(const UniqueFd& epoll, uint32_t events, int token);

 private:
  void Unwatch();

  UniqueFd fd_;
  int epoll_ = -1;
};

UniqueFd OpenEpoll();

// Calls visit(token, events) for what is ready now. False if nothing is.
bool ForEachEvent(const UniqueFd& epoll, FunctionRef<void(int, uint32_t)> visit);

}  // namespace tileweave::internal
