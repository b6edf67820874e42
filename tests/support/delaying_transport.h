#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <random>
#include <set>
#include <vector>

#include "runtime/transport/mail.h"
#include "runtime/transport/transport.h"

namespace tileweave::test {

// One for each rank of a job.
struct PostOffice {
  std::mutex mutex;
  internal::Mail mail;
  std::set<internal::Slip::Name> ready;  // Long receives.
};

// The worst network that the Transport contract allows, over shared memory. Operations on ranks of
// other pretended hosts complete only during Progress, late, and in random order, and sends
// are read at the last moment.
class DelayingTransport final : public internal::Transport {
 public:
  DelayingTransport(std::unique_ptr<Transport> inner, int ranks_per_host,
                    std::span<PostOffice> offices);

  std::byte* PeerPointer(int peer) const override;
  int HostOf(int peer) const override { return peer / ranks_per_host_; }
  void Put(internal::Address to, internal::Payload payload) override;
  void Get(internal::Address from, void* to, size_t bytes) override;
  void PutSignal(internal::Address to, internal::Payload payload, size_t signal_offset,
                 uint64_t value) override;
  void AtomicAdd(internal::Address signal, uint64_t value, uint64_t* previous) override;
  void Send(const internal::Slip& slip, std::span<const std::byte> data,
            internal::Receipt& receipt) override;
  void Receive(const internal::Slip& slip, std::span<std::byte> to,
               internal::Receipt& receipt) override;
  void Discard(uint64_t channel, uint64_t end_of_series) override;
  bool IsQuiet(int peer) override;
  void Progress() override;
  void Sleep(internal::FunctionRef<bool()> ready, std::chrono::nanoseconds limit) override;
  std::vector<int> EndedRanks() override { return inner_->EndedRanks(); }
  void Abandon() override;

 private:
  using Operation = std::function<void()>;

  void Issue(int peer, Operation operation);
  bool ReleaseHeld();
  void Wake(int peer) const { inner_->AtomicAdd({peer, 0}, 0, nullptr); }
  Operation Write(internal::Address to, internal::Payload payload) const;

  std::unique_ptr<Transport> inner_;
  int ranks_per_host_;
  std::span<PostOffice> offices_;
  std::mutex mutex_;
  std::vector<std::pair<int, Operation>> pending_;          // With their target ranks.
  std::vector<std::pair<internal::Slip, Operation>> held_;  // Long sends.
  std::mt19937_64 random_;
};

}  // namespace tileweave::test
