#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "runtime/team/region.h"

namespace tileweave::internal {

using Round = uint64_t;

// Numbered rounds, in each of which every member sends one message to every member.
//
// A sender builds its messages in its own outbox. A peer that shares memory reads them right there;
// any other gets them put into its inbox. Short messages travel next to their signal.
//
// There are no separate acknowledgements. At most kMaxOpen rounds are open at a rank, so a message
// of round n proves that its sender has closed round n - kMaxOpen. A rank that opens round n has
// closed round n - kMaxOpen, and so has heard that from everyone about round n - 2·kMaxOpen, whose
// memory it takes over.
class Exchange {
 public:
  static constexpr int kMaxOpen = 3;
  // A message of at most this length is copied into the receiver's mailbox.
  static constexpr size_t kInlineBytes = 488;

  struct Message {
    uint64_t tag;
    std::span<const std::byte> data;  // Aligned as it was in the outbox, or else to 8.
  };

  // Enough that part_capacity() is at least 16 bytes for each member, plus 512.
  static size_t MinBytes(int members);

  // Uses `bytes` at the start of `region`, which are zero.
  Exchange(const SymmetricRegion& region, size_t bytes);

  // Zeroes what must start as zero.
  static void Prepare(std::byte* memory, int members);

  // The longest message, and the longest if each member is to get a different one. Both are the
  // same on all members, and multiples of the cache line.
  size_t message_capacity() const { return message_capacity_; }
  size_t part_capacity() const { return part_capacity_; }

  Round next_round() const { return next_; }
  Round oldest_open() const { return oldest_; }

  Round Open();
  std::byte* Outbox(Round round) const;

  // Offers a part of the outbox, which must not change afterwards. Once per round and member.
  void Send(Round round, int member, uint64_t tag, size_t offset, size_t bytes);

  // Shows this host's members the tag of a call. They may be one call behind.
  void Announce(uint64_t call, uint64_t tag);
  std::optional<uint64_t> Announced(int neighbour, uint64_t call) const;

  // Waits for all members to call this, whatever rounds are open. A round must close in between.
  void MeetAll(FunctionRef<std::string()> activity);

  // Sends an empty message to each member that has had none.
  void SendRest(Round round, uint64_t tag);

  bool HasArrived(Round round, int member) const;

  // Waits for the message of one member, or those of all. `activity` is for error messages.
  void Await(Round round, int member, FunctionRef<std::string()> activity) const;
  void AwaitAll(Round round, FunctionRef<std::string()> activity) const;

  // A message that has arrived. It is valid until the round is closed.
  Message Read(Round round, int member) const;

  // Closes the oldest round, all of whose messages have been sent and have arrived.
  void CloseOldest() { ++oldest_; }

  // Takes back the rounds after `round`, in which nothing has been sent.
  void Rewind(Round round) { next_ = round + 1; }

 private:
  static constexpr int kSlots = 2 * kMaxOpen;

  size_t MailboxOffset(Round round, int sender) const;
  size_t SlotOffset(Round round) const;
  size_t InboxOffset(Round round, int sender) const;
  Pending Describe(Round round, int first, int last, std::string activity) const;

  const SymmetricRegion& region_;
  std::vector<std::byte*> peers_;  // Their regions, where mapped.
  size_t slot_bytes_;
  size_t message_capacity_;
  size_t part_capacity_;
  Round oldest_ = 0;
  Round next_ = 0;
  uint64_t meetings_ = 0;
  std::array<std::vector<uint8_t>, kSlots> sent_;
  std::array<Message, kSlots> to_self_{};
};

}  // namespace tileweave::internal
