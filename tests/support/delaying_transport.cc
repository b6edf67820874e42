#include "support/delaying_transport.h"

#include <algorithm>

namespace tileweave::test {

using internal::Address;
using internal::Payload;

DelayingTransport::DelayingTransport(std::unique_ptr<Transport> inner, int ranks_per_host,
                                     std::span<PostOffice> offices)
    : Transport(inner->rank(), inner->size(), inner->heap_bytes()),
      inner_(std::move(inner)),
      ranks_per_host_(ranks_per_host),
      offices_(offices),
      random_(rank()) {}

std::byte* DelayingTransport::PeerPointer(int peer) const {
  return peer / ranks_per_host_ == rank() / ranks_per_host_ ? inner_->PeerPointer(peer) : nullptr;
}

void DelayingTransport::Issue(int peer, Operation operation) {
  if (PeerPointer(peer) != nullptr) return operation();
  const std::lock_guard lock(mutex_);
  pending_.emplace_back(peer, std::move(operation));
}

DelayingTransport::Operation DelayingTransport::Write(Address to, Payload payload) const {
  if (payload.borrowed) return [=, this] { inner_->Put(to, payload); };
  const auto* bytes = static_cast<const char*>(payload.data);
  return [=, this, copy = std::vector(bytes, bytes + payload.bytes)] {
    inner_->Put(to, {copy.data(), copy.size()});
  };
}

void DelayingTransport::Put(Address to, Payload payload) { Issue(to.rank, Write(to, payload)); }

void DelayingTransport::Get(Address from, void* to, size_t bytes) {
  Issue(from.rank, [=, this] { inner_->Get(from, to, bytes); });
}

void DelayingTransport::PutSignal(Address to, Payload payload, size_t signal_offset,
                                  uint64_t value) {
  PutToHost(to, payload, signal_offset, value, {&to.rank, 1});
}

void DelayingTransport::PutToHost(Address to, Payload payload, size_t signal_offset, uint64_t value,
                                  std::span<const int> signalled) {
  Issue(to.rank, [=, this, write = Write(to, payload),
                  ranks = std::vector(signalled.begin(), signalled.end())] {
    write();
    inner_->PutToHost(to, {.label = payload.label}, signal_offset, value, ranks);
  });
}

void DelayingTransport::AtomicAdd(Address signal, uint64_t value, uint64_t* previous) {
  Issue(signal.rank, [=, this] { inner_->AtomicAdd(signal, value, previous); });
}

void DelayingTransport::Send(const internal::Slip& slip, std::span<const std::byte> data,
                             bool lends, internal::Receipts& receipts) {
  const auto fetch = [=, this, &receipts](std::byte* to, internal::Receipts* theirs) {
    if (theirs == nullptr) return;
    std::ranges::copy(data, to);
    ++theirs->done;
    ++receipts.done;
    Wake(rank());
  };
  Issue(slip.rank, [=, this, &receipts] {
    internal::Slip seen = slip;
    seen.rank = rank();
    PostOffice& office = offices_[slip.rank];
    const std::lock_guard lock(office.mutex);
    lends ? office.mail.Offer(seen, data.size(), fetch) : office.mail.Arrive(seen, data);
    receipts.done += lends ? 0 : 1;
    Wake(slip.rank);
  });
}

void DelayingTransport::Receive(const internal::Slip& slip, std::span<std::byte> to,
                                internal::Receipts& receipts) {
  const std::lock_guard lock(offices_[rank()].mutex);
  offices_[rank()].mail.Receive(slip, to, receipts);
}

void DelayingTransport::Discard(uint64_t channel, uint64_t end_of_series) {
  const std::lock_guard lock(offices_[rank()].mutex);
  offices_[rank()].mail.Discard(channel, end_of_series);
}

bool DelayingTransport::IsQuiet(int peer) {
  const std::lock_guard lock(mutex_);
  return std::ranges::none_of(pending_, [&](const auto& entry) { return entry.first == peer; });
}

void DelayingTransport::Progress() {
  const std::lock_guard lock(mutex_);
  while (!pending_.empty() && random_() % 3 != 0) {
    std::swap(pending_[random_() % pending_.size()], pending_.back());
    pending_.back().second();
    pending_.pop_back();
  }
}

void DelayingTransport::Sleep(internal::FunctionRef<bool()> ready, std::chrono::nanoseconds limit) {
  {
    const std::lock_guard lock(mutex_);
    if (!pending_.empty()) return;
  }
  inner_->Sleep(ready, limit);
}

void DelayingTransport::Abandon() {
  const std::lock_guard lock(mutex_);
  pending_.clear();
  // A receiver may still be waking this rank, which it does under its own lock.
  for (PostOffice& office : offices_) {
    const std::lock_guard held(office.mutex);
    if (&office == &offices_[rank()]) office.mail.DiscardAll();
  }
}

}  // namespace tileweave::test
