#include "runtime/transport/mail.h"

#include <utility>

#include "base/bytes.h"

namespace tileweave::internal {

// Whether the message goes to its receive. If so, what has been kept of it is moved there.
bool Mail::Deliver(Entry& entry, size_t filled) {
  if (entry.receipt == nullptr || !entry.sent) return false;
  const Terms& sent = *entry.sent;
  const bool fits = sent.label[0] == entry.expected.label[0] && sent.bytes == entry.expected.bytes;
  if (!fits || sent.label != entry.expected.label) entry.receipt->doubted = true;
  if (fits && entry.kept) CopyBytes(entry.to, std::exchange(entry.kept, nullptr).get(), filled);
  return fits;
}

void Mail::Finish(Entries::iterator entry) {
  if (!entry->second.has_arrived || !Deliver(entry->second, entry->second.expected.bytes)) return;
  entry->second.receipt->done = true;
  entries_.erase(entry);
}

std::byte* Mail::Place(const Slip& slip, size_t bytes, size_t filled) {
  if (bytes == 0) return &nowhere_;
  Entry& entry = entries_[slip.name()];
  entry.sent = {slip.label, bytes};
  if (Deliver(entry, filled)) return entry.to;
  if (!entry.kept) entry.kept = std::make_unique_for_overwrite<std::byte[]>(bytes);
  return entry.kept.get();
}

void Mail::Arrive(const Slip& slip, size_t bytes) {
  const auto entry = entries_.try_emplace(slip.name()).first;
  entry->second.sent = {slip.label, bytes};
  entry->second.has_arrived = true;
  Finish(entry);
}

void Mail::Receive(const Slip& slip, std::span<std::byte> to, Receipt& receipt) {
  const auto entry = entries_.try_emplace(slip.name()).first;
  entry->second.expected = {slip.label, to.size()};
  entry->second.to = to.data();
  entry->second.receipt = &receipt;
  Finish(entry);
}

void Mail::Discard(uint64_t channel, uint64_t end_of_series) {
  entries_.erase(entries_.lower_bound({channel, 0, 0, 0}),
                 entries_.lower_bound({channel, end_of_series, 0, 0}));
}

}  // namespace tileweave::internal
