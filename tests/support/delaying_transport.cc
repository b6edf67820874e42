#include "support/delaying_transport.h"

#include <algorithm>

#include "runtime/transport/link.h"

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
  Issue(to.rank, [=, this, write = Write(to, payload)] {
    write();
    inner_->PutSignal(to, {.label = payload.label}, signal_offset, value);
  });
}

void DelayingTransport::AtomicAdd(Address signal, uint64_t value, uint64_t* previous) {
  Issue(signal.rank, [=, this] { inner_->AtomicAdd(signal, value, previous); });
}

void DelayingTransport::Send(const internal::Slip& slip, std::span<const std::byte> data,
                             internal::Receipt& receipt) {
  const Operation deliver = [=, this, &receipt] {
    internal::Slip seen = slip;
    seen.rank = rank();
    PostOffice& office = offices_[slip.rank];
    const std::lock_guard lock(office.mutex);
    std::ranges::copy(data, office.mail.Place(seen, data.size(), 0));
    office.mail.Arrive(seen, data.size());
    receipt.done = true;
    Wake(slip.rank);
  };
  if (data.size() <= internal::Link::kEagerBytes) return Issue(slip.rank, deliver);
  const std::lock_guard lock(mutex_);
  held_.emplace_back(slip, deliver);
}

// Whether anything is pending then.
bool DelayingTransport::ReleaseHeld() {
  const std::lock_guard lock(mutex_);
  std::erase_if(held_, [&](const auto& entry) {
    const auto& [slip, deliver] = entry;
    const std::lock_guard held(offices_[slip.rank].mutex);
    if (offices_[slip.rank].ready.erase({slip.channel, slip.series, rank(), slip.number}) == 0)
      return false;
    pending_.emplace_back(slip.rank, deliver);
    return true;
  });
  return !pending_.empty();
}

void DelayingTransport::Receive(const internal::Slip& slip, std::span<std::byte> to,
                                internal::Receipt& receipt) {
  const std::lock_guard lock(offices_[rank()].mutex);
  offices_[rank()].mail.Receive(slip, to, receipt);
  if (to.size() <= internal::Link::kEagerBytes) return;
  offices_[rank()].ready.insert(slip.name());
  Wake(slip.rank);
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
  if (!ReleaseHeld()) return;
  const std::lock_guard lock(mutex_);
  while (!pending_.empty() && random_() % 3 != 0) {
    std::swap(pending_[random_() % pending_.size()], pending_.back());
    pending_.back().second();
    pending_.pop_back();
  }
}

void DelayingTransport::Sleep(internal::FunctionRef<bool()> ready, std::chrono::nanoseconds limit) {
  inner_->Sleep([&] { return ReleaseHeld() || ready(); }, limit);
}

void DelayingTransport::Abandon() {
  const std::lock_guard lock(mutex_);
  pending_.clear();
  held_.clear();
  const std::lock_guard held(offices_[rank()].mutex);
  offices_[rank()].mail = {};
}

}  // namespace tileweave::test
