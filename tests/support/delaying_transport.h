#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <random>
#include <vector>

#include "runtime/transport.h"

namespace tileweave::test {

// The worst network that the Transport contract allows, over shared memory. Operations on ranks of
// other pretended hosts complete only during Progress, late, and in random order, and borrowed
// payloads are read at the last moment.
class DelayingTransport final : public internal::Transport {
 public:
  DelayingTransport(std::unique_ptr<Transport> inner, int ranks_per_host);

  std::byte* PeerPointer(int peer) const override;
  int HostOf(int peer) const override { return peer / ranks_per_host_; }
  void PutToHost(internal::Address to, internal::Payload payload, size_t signal_offset,
                 uint64_t value, std::span<const int> signalled) override;
  void Put(internal::Address to, internal::Payload payload) override;
  void Get(internal::Address from, void* to, size_t bytes) override;
  void PutSignal(internal::Address to, internal::Payload payload, size_t signal_offset,
                 uint64_t value) override;
  void AtomicAdd(internal::Address signal, uint64_t value, uint64_t* previous) override;
  bool IsQuiet(int peer) override;
  void Progress() override;
  void Sleep(internal::FunctionRef<bool()> ready, std::chrono::nanoseconds limit) override;
  std::vector<int> EndedRanks() override { return inner_->EndedRanks(); }
  void Abandon() override;

 private:
  using Operation = std::function<void()>;

  void Issue(int peer, Operation operation);
  Operation Write(internal::Address to, internal::Payload payload) const;

  std::unique_ptr<Transport> inner_;
  int ranks_per_host_;
  std::mutex mutex_;
  std::vector<std::pair<int, Operation>> pending_;  // With their target ranks.
  std::mt19937_64 random_;
};

}  // namespace tileweave::test
