#pragma once

#include <cstddef>

#include "base/arithmetic.h"

namespace tileweave::internal {

// What it costs to reach another host. All ranks have the same figures, since they must choose
// alike. No result depends on them.
struct Link {
  double bytes_per_second = 1e9 / 8;
  double latency = 50e-6;  // One way.
  // What a message takes from the CPUs of its two ends, and from ranks that share those.
  double message_seconds = 10e-6;
  // What each byte waits for other ranks that move theirs on the same CPU.
  double crowding_seconds = 0;

  // What TCP takes from a CPU to send one byte and receive another.
  static constexpr double kCpuSecondsPerByte = 1.5e-9;

  double SecondsFor(double bytes) const {
    return bytes / bytes_per_second + bytes * crowding_seconds;
  }

  // Up to this size a message leaves at once. A longer one waits for its receive, so that no rank
  // has to keep it meanwhile.
  static constexpr size_t kEagerBytes = kMiB;

  // Whether a message is better read where it lies, which saves a copy and costs a round trip.
  bool PaysToLend(size_t bytes) const {
    constexpr double kCopiedBytesPerSecond = 12e9;  // Within the cache.
    return static_cast<double>(bytes) / kCopiedBytesPerSecond > 2 * latency + message_seconds;
  }
};

}  // namespace tileweave::internal
