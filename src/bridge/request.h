#pragma once

#include <chrono>
#include <optional>

namespace tileweave::bridge {

using Timeout = std::optional<std::chrono::duration<double>>;

// An operation that has been started. It goes on whether or not anybody waits for it.
class Request {
 public:
  virtual ~Request() = default;

  // Whether it has ended, in success or failure. Does not wait.
  virtual bool Poll() = 0;

  // Throws kTimeout if it has not ended within `limit`.
  virtual void Wait(Timeout limit) = 0;

  // The sender of a message that has been received.
  virtual int source() const { return -1; }
};

}  // namespace tileweave::bridge
