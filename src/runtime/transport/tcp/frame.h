#pragma once

#include <chrono>
#include <cstdint>

#include "runtime/job/wait_policy.h"

namespace tileweave::internal {

// On a connection, this is followed by a message's header and a run of its data. A long message is
// cut into several frames, so that short ones can pass it.
//
// Lent data is read from its sender's pages, as late as when the receiver takes it. A sender that
// fails may change them, but not within kLease of the last frame. The receiver knows that this
// frame is younger than its `echo`. If that leaves any doubt, the data counts as arrived only once
// the sender has confirmed that it was still waiting.
struct TcpFrame {
  static constexpr std::chrono::milliseconds kLease{250};

  enum class Kind : uint16_t { kPlain, kLent, kHello, kReceipt, kLateReceipt, kConfirmation };

  Kind kind = Kind::kPlain;
  uint16_t header_bytes = 0;
  uint32_t bytes = 0;
  uint64_t offset = 0;
  uint64_t total = 0;
  Clock::time_point stamp = {};
  Clock::time_point echo = {};  // The latest stamp that the sender has read.
};

}  // namespace tileweave::internal
