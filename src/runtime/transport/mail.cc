#include "runtime/transport/mail.h"

#include <vector>

#include "base/bytes.h"

namespace tileweave::internal {

bool Mail::Match(const Half& receive, const Half& message) {
  const bool fits = receive.label[0] == message.label[0] && receive.bytes == message.bytes;
  if (!fits || receive.label != message.label) receive.receipts->doubted = true;
  return fits;
}

void Mail::Meet(const Slip& slip, Half half) {
  const auto entry = waiting_.find(KeyOf(slip));
  if (entry == waiting_.end()) {
    waiting_[KeyOf(slip)] = std::move(half);
    return;
  }
  const Half other = std::move(waiting_.extract(entry).mapped());
  const Half &receive = other.receipts ? other : half, &message = other.receipts ? half : other;
  if (!receive.receipts || !message.fetch) return;
  message.fetch(receive.to, Match(receive, message) ? receive.receipts : nullptr);
}

void Mail::Arrive(const Slip& slip, std::span<const std::byte> data) {
  const auto copy = [](std::span<const std::byte> from, std::byte* to, Receipts* receipts) {
    if (receipts == nullptr) return;
    CopyBytes(to, from.data(), from.size());
    ++receipts->done;
  };
  waiting_.contains(KeyOf(slip))
      ? Offer(slip, data.size(), [&](std::byte* to, Receipts* done) { copy(data, to, done); })
      : Offer(slip, data.size(), std::bind_front(copy, std::vector(data.begin(), data.end())));
}

void Mail::Offer(const Slip& slip, size_t bytes, Fetch fetch) {
  Meet(slip, {.label = slip.label, .bytes = bytes, .fetch = std::move(fetch)});
}

void Mail::Receive(const Slip& slip, std::span<std::byte> to, Receipts& receipts) {
  Meet(slip, {slip.label, to.size(), to.data(), &receipts});
}

void Mail::Erase(Halves::iterator first, Halves::iterator last) {
  for (; first != last; first = waiting_.erase(first)) {
    if (first->second.fetch) first->second.fetch(nullptr, nullptr);
  }
}

void Mail::Discard(uint64_t channel, uint64_t end_of_series) {
  Erase(waiting_.lower_bound({channel, 0, 0, 0}),
        waiting_.lower_bound({channel, end_of_series, 0, 0}));
}

void Mail::DiscardAll() { Erase(waiting_.begin(), waiting_.end()); }

}  // namespace tileweave::internal
