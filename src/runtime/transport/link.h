#pragma once

#include <algorithm>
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

  // Up to this size a message leaves at once. A longer one is lent: it waits for its receive, so
  // that no rank has to keep it meanwhile.
  static constexpr size_t kEagerBytes = kMiB;
  // The receiver copies one piece while the next is on its way.
  static constexpr size_t kEagerPieceBytes = 128 * kKiB;

  // A wait's deadline restarts with each piece, so on a slow link they are short.
  size_t PieceBytes(size_t message_bytes) const {
    if (message_bytes <= kEagerBytes) return kEagerPieceBytes;
    const double bytes = std::clamp<double>(bytes_per_second * 2e-3, kEagerPieceBytes, 4 * kMiB);
    return RoundDown(static_cast<size_t>(bytes), kEagerPieceBytes);
  }
};

}  // namespace tileweave::internal
