#include "support/delaying_transport.h"

#include <algorithm>

namespace tileweave::test {

using internal::Address;
using internal::Payload;

DelayingTransport::DelayingTransport(std::unique_ptr<Transport> inner, int ranks_per_host)
    : Transport(inner->rank(), inner->size(), inner->heap_bytes()),
      inner_(std::move(inner)),
      ranks_per_host_(ranks_per_host),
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
}

}  // namespace tileweave::test
