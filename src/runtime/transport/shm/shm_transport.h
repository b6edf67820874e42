#pragma once

#include <memory>
#include <vector>

#include "base/unique_fd.h"
#include "runtime/transport/shm/segment.h"
#include "runtime/transport/transport.h"

namespace tileweave::internal {

struct ShmPeer {
  std::shared_ptr<Segment> segment;  // Null if the peer cannot share memory with this rank.
  UniqueFd lifeline;                 // Becomes readable when the peer's process ends.
  pid_t pid = 0;                     // 0 if the peer is hidden in another PID namespace.
};

// Every operation is a load, store or atomic on a mapped heap, and complete when it returns.
class ShmTransport final : public Transport {
 public:
  ShmTransport(int rank, size_t heap_bytes, std::vector<ShmPeer> peers);

  std::byte* PeerPointer(int rank) const override { return peers_[rank].segment->heap(); }
  void Put(Address to, Payload payload) override;
  void Get(Address from, void* to, size_t bytes) override;
  void PutSignal(Address to, Payload payload, size_t signal_offset, uint64_t value) override;
  void AtomicAdd(Address signal, uint64_t value, uint64_t* previous) override;
  bool IsQuiet(int rank) override;
  bool ReadDirectly(int rank, const void* from, void* to, size_t bytes) override;
  void Progress() override {}
  void Sleep(FunctionRef<bool()> ready, std::chrono::nanoseconds limit) override;
  std::vector<int> EndedRanks() override;
  void Abandon() override {}
  uint64_t Traffic() const override;

  // For a transport that builds on this one.
  void CountTraffic() const { ++peers_[rank()].segment->traffic(); }
  void Wake() const { peers_[rank()].segment->doorbell().Ring(); }

 private:
  std::vector<ShmPeer> peers_;
};

}  // namespace tileweave::internal
