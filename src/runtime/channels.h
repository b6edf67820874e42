#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/region.h"
#include "tileweave/dtype.h"

namespace tileweave::internal {

// Ordered messages between pairs of members. Each pair has a ring of chunks in the receiver's
// heap. The receiver acknowledges each chunk that it has copied out, which frees it. A long message
// is instead read straight from the sender's memory, where the system allows that.
class Channels {
 public:
  template <typename Void>
  struct Transfer {
    int member;
    Void* data;
    size_t count;
    DType dtype;
  };

  static size_t MinBytes(int members);

  // Zeroes what must start as zero.
  static void Prepare(std::byte* memory, size_t bytes, int members);

  // Uses `bytes` at `offset` of `region`.
  Channels(const SymmetricRegion& region, size_t offset, size_t bytes);

  // Runs a send, a receive, or both at once. One thread at a time may use each direction of a pair.
  void Run(const std::optional<Transfer<const void>>& send,
           const std::optional<Transfer<void>>& receive);

 private:
  class Sender;
  class Receiver;

  // One direction of one pair, as this rank has counted it.
  struct Progress {
    std::atomic<bool> busy = false;
    uint64_t messages = 0;
    uint64_t chunks = 0;
    uint64_t acknowledged = 0;  // When last looked at.
    bool direct = true;         // No direct read has been refused.
  };

  size_t AckOffset(int receiver) const;
  size_t ChunkOffset(int sender, uint64_t chunk) const;

  const SymmetricRegion& region_;
  size_t offset_;
  size_t chunk_bytes_;  // With its header.
  std::vector<Progress> sending_;
  std::vector<Progress> receiving_;
};

}  // namespace tileweave::internal
