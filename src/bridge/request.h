#pragma once

#include <chrono>
#include <functional>
#include <optional>

namespace tileweave::bridge {

using Timeout = std::optional<std::chrono::duration<double>>;

// Adds to a framework's list of callbacks, unless that has already begun to run. Says if it did.
using AttachCallback = std::function<bool(std::function<void()>)>;

// An operation that has been started. It goes on whether or not anybody waits for it.
class Request {
 public:
  virtual ~Request() = default;

  // Whether it has ended, in success or failure. Does not wait.
  virtual bool Poll() = 0;

  // Throws kTimeout if it has not ended within `limit`.
  virtual void Wait(Timeout limit) = 0;

  // Call before callbacks are attached to a collective call. See callback_order.h.
  virtual void Watch(AttachCallback /*attach*/) {}  // NOLINT(performance-unnecessary-value-param)

  // The sender of a message that has been received.
  virtual int source() const { return -1; }
};

}  // namespace tileweave::bridge
