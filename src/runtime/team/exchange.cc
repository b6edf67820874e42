#include "runtime/team/exchange.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <cstring>

#include "base/arithmetic.h"
#include "base/bytes.h"

namespace tileweave::internal {
namespace {

// A mailbox is a signal, this label, and the data if it is short.
struct Letter {
  uint64_t tag;
  uint32_t offset;  // In the sender's outbox.
  uint32_t bytes;
};

constexpr size_t kInlineOffset = sizeof(uint64_t) + sizeof(Letter);
constexpr size_t kMailboxBytes = kInlineOffset + Exchange::kInlineBytes;
static_assert(kMailboxBytes % (2 * kCacheLine) == 0);

Label LabelOf(uint64_t tag, size_t offset, size_t bytes) {
  return std::bit_cast<Label>(
      Letter{tag, static_cast<uint32_t>(offset), static_cast<uint32_t>(bytes)});
}

constexpr size_t kMaxSlotBytes = size_t{1} << 30;  // Offsets are 32 bits.

}  // namespace

size_t Exchange::MinBytes(int members) {
  const auto count = static_cast<size_t>(members);
  return kSlots * count * (kMailboxBytes + 2 * RoundUp(16 * count + 512, kCacheLine));
}

void Exchange::Prepare(std::byte* memory, int members) {
  std::memset(memory, 0, kSlots * kMailboxBytes * members);
}

Exchange::Exchange(const SymmetricRegion& region, size_t bytes) : region_(region) {
  const size_t members = region.members.size();
  for (int member = 0; member < region.size(); ++member) {
    peers_.push_back(region.PeerPointer(member));
  }
  for (std::vector<uint8_t>& sent : sent_) sent.resize(members);
  slot_bytes_ =
      RoundDown(std::min(bytes / kSlots - members * kMailboxBytes, kMaxSlotBytes), kCacheLine);
  // Sharing memory is transitive: if one member needs inboxes, all do. They take half the slot.
  const bool inboxes = std::ranges::count(peers_, nullptr) > 0;
  part_capacity_ = RoundDown(slot_bytes_ / members / (inboxes ? 2 : 1), kCacheLine);
  message_capacity_ = inboxes ? part_capacity_ : slot_bytes_;
}

size_t Exchange::MailboxOffset(Round round, int sender) const {
  return (round % kSlots * peers_.size() + sender) * kMailboxBytes;
}

size_t Exchange::SlotOffset(Round round) const {
  return kSlots * peers_.size() * kMailboxBytes + round % kSlots * slot_bytes_;
}

size_t Exchange::InboxOffset(Round round, int sender) const {
  return SlotOffset(round) + (peers_.size() + sender) * part_capacity_;
}

Round Exchange::Open() {
  assert(next_ - oldest_ < kMaxOpen);
  std::ranges::fill(sent_[next_ % kSlots], 0);
  return next_++;
}

std::byte* Exchange::Outbox(Round round) const { return peers_[region_.rank] + SlotOffset(round); }

void Exchange::Send(Round round, int member, uint64_t tag, size_t offset, size_t bytes) {
  assert(bytes <= message_capacity_ && sent_[round % kSlots][member] == 0);
  sent_[round % kSlots][member] = 1;
  const std::byte* data = Outbox(round) + offset;
  if (member == region_.rank) {
    to_self_[round % kSlots] = {tag, {data, bytes}};
    return;
  }
  const size_t mailbox = MailboxOffset(round, region_.rank);
  const bool is_inline = bytes <= kInlineBytes;
  const bool travels = is_inline || peers_[member] == nullptr;
  const size_t place = is_inline ? mailbox + kInlineOffset
                       : travels ? InboxOffset(round, region_.rank)
                                 : mailbox;
  region_.job->transport().PutSignal(region_.At(member, place),
                                     {data, travels ? bytes : 0, LabelOf(tag, offset, bytes)},
                                     region_.offset + mailbox, 1);
}

// A member's mailboxes for its own messages are unused. One's signal counts the arrivals.
void Exchange::MeetAll(FunctionRef<std::string()> activity) {
  for (int member = 0; member < region_.size(); ++member)
    region_.job->transport().AtomicAdd(region_.At(member, MailboxOffset(1, member)), 1, nullptr);
  const uint64_t arrivals = ++meetings_ * region_.size();
  std::byte* signal = peers_[region_.rank] + MailboxOffset(1, region_.rank);
  const auto pending = [&] {
    Pending others = {activity(), region_.members, true, ""};
    others.ranks.erase(others.ranks.begin() + region_.rank);
    return others;
  };
  region_.job->Wait([&] { return LoadSignal(signal) >= arrivals; }, pending);
}

// In the next two, which calls take in turn, it has the number of a call.
void Exchange::Announce(uint64_t call, uint64_t tag) {
  Transport& transport = region_.job->transport();
  const size_t mailbox = MailboxOffset(2 + call % 2, region_.rank);
  transport.PutSignal(region_.At(region_.rank, 0), {.label = Label{tag, 0}},
                      region_.offset + mailbox, call - LoadSignal(peers_[region_.rank] + mailbox));
  for (const int member : region_.hosts.Members(region_.hosts.Of(region_.rank)))
    transport.AtomicAdd(region_.At(member, MailboxOffset(0, member)), 0, nullptr);  // Wakes it.
}

std::optional<uint64_t> Exchange::Announced(int neighbour, uint64_t call) const {
  std::byte* mailbox = peers_[neighbour] + MailboxOffset(2 + call % 2, neighbour);
  if (LoadSignal(mailbox) != call) return std::nullopt;
  uint64_t tag = 0;
  std::memcpy(&tag, mailbox + sizeof(uint64_t), sizeof(tag));
  return tag;
}

void Exchange::SendRest(Round round, uint64_t tag) {
  for (int member = 0; member < region_.size(); ++member) {
    if (sent_[round % kSlots][member] == 0) Send(round, member, tag, 0, 0);
  }
}

bool Exchange::HasArrived(Round round, int member) const {
  return member == region_.rank ||
         LoadSignal(peers_[region_.rank] + MailboxOffset(round, member)) > round / kSlots;
}

Pending Exchange::Describe(Round round, int first, int last, std::string activity) const {
  Pending pending = {std::move(activity), {}, false, ""};
  for (int member = first; member <= last; ++member) {
    if (!HasArrived(round, member)) pending.ranks.push_back(region_.members[member]);
  }
  return pending;
}

void Exchange::Await(Round round, int member, FunctionRef<std::string()> activity) const {
  if (HasArrived(round, member)) return;
  region_.job->Wait([&] { return HasArrived(round, member); },
                    [&] { return Describe(round, member, member, activity()); });
}

void Exchange::AwaitAll(Round round, FunctionRef<std::string()> activity) const {
  int next = 0;
  const auto ready = [&] {
    while (next < region_.size() && HasArrived(round, next)) ++next;
    return next == region_.size();
  };
  if (ready()) return;
  region_.job->Wait(ready, [&] { return Describe(round, next, region_.size() - 1, activity()); });
}

Exchange::Message Exchange::Read(Round round, int member) const {
  if (member == region_.rank) return to_self_[round % kSlots];
  const std::byte* mailbox = peers_[region_.rank] + MailboxOffset(round, member);
  Letter letter;
  std::memcpy(&letter, mailbox + sizeof(uint64_t), sizeof(letter));
  const std::byte* data = mailbox + kInlineOffset;
  if (letter.bytes > kInlineBytes) {
    data = peers_[member] != nullptr ? peers_[member] + SlotOffset(round) + letter.offset
                                     : peers_[region_.rank] + InboxOffset(round, member);
  }
  return {letter.tag, {data, letter.bytes}};
}

}  // namespace tileweave::internal
