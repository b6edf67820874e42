#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/team/carrier.h"
#include "runtime/team/exclusive_use.h"
#include "runtime/team/region.h"
#include "tileweave/dtype.h"

namespace tileweave::internal {

// Ordered messages between pairs of members. Each pair has a ring of chunks in the receiver's
// heap. The receiver acknowledges each chunk that it has copied out, which frees it. A long message
// is instead read straight from the sender's memory, where the system allows that. To another host,
// the ring only announces it, and a carrier takes it.
class Channels {
 public:
  template <typename Void>
  struct Transfer {
    int member;
    Void* data;
    size_t count;
    DType dtype;
    int32_t tag = 0;  // Means nothing here.
    // Tells apart a framework's types that travel as one `dtype`. Both ends must have the same.
    uint8_t subtype = 0;
  };

  // One message on its way out or in. Nothing waits: Step may be called whenever CanStep is true.
  class Sender;
  class Receiver;

  static size_t MinBytes(int members);

  // Zeroes what must start as zero.
  static void Prepare(const SymmetricRegion& region, size_t offset, size_t bytes);

  // Uses `bytes` at `offset` of `region`.
  Channels(const SymmetricRegion& region, size_t offset, size_t bytes);

  // Runs a send, a receive, or both at once. One thread at a time may use each direction of a pair.
  void Run(const std::optional<Transfer<const void>>& send,
           const std::optional<Transfer<void>>& receive);

  // The next message from `member`, without its data, if it has begun to arrive. Only while there
  // is no Receiver for that member.
  std::optional<Transfer<void>> Peek(int member) const;

 private:
  // One direction of one pair, as this rank has counted it.
  struct Progress {
    std::atomic<bool> busy = false;
    uint64_t messages = 0;
    uint64_t chunks = 0;
    uint64_t acknowledged = 0;  // When last looked at.
    bool direct = true;         // No direct read has been refused.
    Receipt mail;
  };

  bool IsMailed(int member, size_t bytes) const;
  size_t AckOffset(int receiver) const;
  size_t ChunkOffset(int sender, uint64_t chunk) const;

  // The next chunk from `sender`, or null if it has not arrived.
  const std::byte* Arrived(int sender) const;

  const SymmetricRegion& region_;
  size_t offset_;
  size_t chunk_bytes_;  // With its header.
  std::vector<Progress> sending_;
  std::vector<Progress> receiving_;
  Carrier carrier_{region_, offset_};
};

class Channels::Sender {
 public:
  Sender(Channels& channels, const Transfer<const void>& transfer);

  bool done() const { return done_; }
  uint64_t number() const { return progress_.messages; }
  bool CanStep() const;
  void Step();

 private:
  std::byte* Ack() const;

  Channels& channels_;
  Transfer<const void> transfer_;
  Progress& progress_;
  ExclusiveUse use_;
  size_t left_;
  const std::byte* next_ = static_cast<const std::byte*>(transfer_.data);
  bool offered_ = false;  // The receiver is reading the message from this rank's memory.
  bool mailed_ = false;
  bool done_ = false;
};

class Channels::Receiver {
 public:
  Receiver(Channels& channels, const Transfer<void>& transfer);

  bool done() const { return done_; }
  uint64_t number() const { return progress_.messages; }
  bool CanStep() const;
  void Step();

 private:
  // These two return how many bytes they have received.
  size_t CopyOut(const std::byte* chunk) const;
  size_t ReadDirectly(const std::byte* chunk) const;

  Channels& channels_;
  Transfer<void> transfer_;
  Progress& progress_;
  ExclusiveUse use_;
  size_t left_;
  std::byte* next_ = static_cast<std::byte*>(transfer_.data);
  bool mailed_ = false;
  bool done_ = false;
};

// Throws kMismatch unless two transfers, whose members are world ranks, have one count and type.
void CheckExpected(FunctionRef<std::string()> activity, const Channels::Transfer<void>& sent,
                   const Channels::Transfer<void>& expected);

}  // namespace tileweave::internal
