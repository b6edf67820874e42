#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "base/function_ref.h"
#include "tileweave/error.h"

namespace tileweave::internal {

// A place in the heap of a world rank.
struct Address {
  int rank;
  size_t offset;
};

// Says what a payload is, and is stored right after its signal.
using Label = std::array<uint64_t, 2>;

// The data may be reused as soon as the call returns.
struct Payload {
  const void* data = nullptr;
  size_t bytes = 0;
  std::optional<Label> label = std::nullopt;  // Only with a signal.
};

// Names a message between two hosts, for its sender and for its receiver.
struct Slip {
  int rank;  // The other end.
  uint64_t channel;
  uint64_t series;
  uint64_t number;
  Label label;

  using Name = std::tuple<uint64_t, uint64_t, int, uint64_t>;
  Name name() const { return {channel, series, rank, number}; }
};

// What has become of a send or a receive. It must outlive that.
struct Receipt {
  std::atomic<bool> done = false;
  std::atomic<bool> doubted = false;
};

// Moves bytes between the heaps of a job's ranks, and between any memory of different hosts.
// Thread-safe.
//
// Nothing but Sleep blocks, so a transport cannot hang: every wait is a loop in Job::Wait, which
// has the deadline. Operations may complete in any order. There are just two guarantees:
//  - whoever sees the addition of a PutSignal sees that call's payload and label;
//  - once IsQuiet(r) returns true, every earlier operation on rank r is complete.
// Signals are 8-byte aligned, and are read with LoadSignal.
class Transport {
 public:
  Transport(int rank, int size, size_t heap_bytes)
      : rank_(rank), size_(size), heap_bytes_(heap_bytes) {}
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }
  size_t heap_bytes() const { return heap_bytes_; }

  std::vector<int> AllRanks() const {
    std::vector<int> ranks(size_);
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
  }

  // The heap of `rank`, or null if loads and stores cannot reach it. Never null for this rank. If
  // not null, this thread's earlier stores to either heap are seen along with its signals to
  // `rank`.
  virtual std::byte* PeerPointer(int rank) const = 0;

  // Equal for ranks that reach each other's heaps by loads and stores.
  virtual int HostOf(int /*rank*/) const { return 0; }

  // What leads to other hosts, for people to read: "TCP over eth0".
  virtual std::string Network() { return ""; }

  virtual void Put(Address to, Payload payload) = 0;
  virtual void Get(Address from, void* to, size_t bytes) = 0;

  // Put, then add `value` to the signal at `signal_offset` of the same rank.
  virtual void PutSignal(Address to, Payload payload, size_t signal_offset, uint64_t value) = 0;

  // On completion `previous`, unless null, holds the signal's value before the addition.
  virtual void AtomicAdd(Address signal, uint64_t value, uint64_t* previous) = 0;

  // Only to other hosts. A send is done once its data may be reused. One of more than
  // Link::kEagerBytes first waits for its receive; no other does.
  virtual void Send(const Slip&, std::span<const std::byte>, Receipt&) {}

  // A message with another label or length is doubted. If its length and the label's first word are
  // right, it is received all the same, and otherwise never.
  virtual void Receive(const Slip&, std::span<std::byte>, Receipt&) {}

  // Drops the unmatched receives and messages of a channel's earlier series.
  virtual void Discard(uint64_t /*channel*/, uint64_t /*end_of_series*/) {}

  virtual bool IsQuiet(int rank) = 0;

  // Optional: reads any memory of the process of `rank`, not only its heap. False if that is not
  // possible, in which case `to` may have been partly written.
  virtual bool ReadDirectly(int /*rank*/, const void* /*from*/, void* /*to*/, size_t /*bytes*/) {
    return false;
  }

  // Does whatever work is due for incoming and outgoing operations.
  virtual void Progress() = 0;

  // Whether operations complete only while this rank calls Progress.
  virtual bool NeedsDriving() const { return true; }

  // The bytes of payloads that have been copied and not yet sent.
  virtual size_t Backlog() { return 0; }

  // Grows while data moves between this host and others.
  virtual uint64_t Traffic() const { return 0; }

  // Unless `ready`, blocks until a signal of this rank changes, Progress has work, or `limit` has
  // passed. May return early.
  virtual void Sleep(FunctionRef<bool()> ready, std::chrono::nanoseconds limit) = 0;

  // The ranks whose processes have ended, but for those that have withdrawn and not told this one.
  virtual std::vector<int> EndedRanks() = 0;

  // Whether it is one of the latter. The first call may only begin to find out.
  virtual bool HasLeftUnseen(int /*rank*/) { return false; }

  // What keeps the transport from going on, if anything.
  virtual std::optional<Error> Fault() { return std::nullopt; }

  // Gives the ranks that are to be told of this one's end: all, or those that it is in touch with.
  virtual std::vector<int> Withdraw(bool /*tells_all*/) { return AllRanks(); }

  // Gives up on incomplete operations. They touch no memory of the caller after this.
  virtual void Abandon() = 0;

 private:
  int rank_;
  int size_;
  size_t heap_bytes_;
};

inline std::atomic_ref<uint64_t> SignalAt(std::byte* address) {
  return std::atomic_ref(*reinterpret_cast<uint64_t*>(address));
}

// Sequentially consistent, not just acquiring: a sleeper announces itself and then loads the
// signal, while a signaller adds and then looks for sleepers, and one must see the other.
inline uint64_t LoadSignal(std::byte* address) { return SignalAt(address).load(); }

}  // namespace tileweave::internal
