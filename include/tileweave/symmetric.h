#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "tileweave/export.h"
#include "tileweave/team.h"

// One-sided communication. Any thread may use these objects, and copies share the memory.
// Constructing one is collective. Destroying one is not: the memory is reused only after every
// member has let go of it. An error here fails the job, because peers may be waiting on the call.
namespace tileweave {

namespace internal {
struct SymmetricRegion;
}

// An array of 64-bit counters on every member. They start at zero and only grow.
class TILEWEAVE_API Signals {
 public:
  Signals(const Team& team, size_t count);

  size_t size() const;

  // Atomically adds to a counter of `rank`. Does not wait, and orders no earlier put.
  void Add(int rank, size_t index, uint64_t value = 1) const;

  // The same, but waits and returns the value before the addition.
  uint64_t FetchAdd(int rank, size_t index, uint64_t value = 1) const;

  // This rank's counter.
  uint64_t Load(size_t index) const;

  // Returns this rank's counter once it is at least `value`. Naming the rank that is expected to
  // raise it makes errors name that rank, and fails at once if it has left the job.
  static constexpr int kAnyRank = -1;
  uint64_t WaitUntil(size_t index, uint64_t value, int from = kAnyRank) const;

 private:
  friend class SymmetricBuffer;
  std::shared_ptr<const internal::SymmetricRegion> region_;
};

// The same number of bytes on every member: zeroed, aligned to 64, and open to all of them.
class TILEWEAVE_API SymmetricBuffer {
 public:
  SymmetricBuffer(const Team& team, size_t bytes);

  size_t size() const;

  // This rank's bytes.
  void* data() const;

  // Those of `rank`, or null if they cannot be reached with loads and stores. Stores through this
  // pointer are visible to a rank that sees a later signal of the same thread.
  void* PeerPointer(int rank) const;

  // Writes to `offset` of the buffer of `rank`. `from` may be reused on return. The data is visible
  // after Team::Quiet or Team::Barrier; puts are not ordered among themselves.
  void Put(int rank, size_t offset, const void* from, size_t bytes) const;

  // Put, then Signals::Add on the same rank. Whoever sees the addition sees this data.
  void PutWithSignal(int rank, size_t offset, const void* from, size_t bytes,
                     const Signals& signals, size_t index, uint64_t value = 1) const;

  // Reads from `offset` of the buffer of `rank`, and returns when `to` holds the data.
  void Get(int rank, size_t offset, void* to, size_t bytes) const;

 private:
  std::shared_ptr<const internal::SymmetricRegion> region_;
};

}  // namespace tileweave
