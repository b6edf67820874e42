#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/team/region.h"

namespace tileweave::internal {

// Messages between a team's members on different hosts, from the sender's own memory to the
// receiver's. Nothing waits. One thread at a time may use each direction of a pair.
class Carrier {
 public:
  // Within a series, the n-th message to a member meets that one's n-th receive. Numbers grow.
  struct Series {
    uint64_t number;
    Label label = {};
  };

  // The `channel` is any offset in the region that no other carrier has.
  Carrier(const SymmetricRegion& region, size_t channel);

  Carrier(const Carrier&) = delete;
  Carrier& operator=(const Carrier&) = delete;
  ~Carrier();

  // Forgets what an earlier team has left at that place. Before any member sends.
  static void Prepare(const SymmetricRegion& region, size_t channel);

  // The memory is the transport's until HasSent or HasReceived.
  void Send(int member, Series series, std::span<const std::byte> data);
  void Receive(int member, Series series, std::span<std::byte> to);
  bool HasSent(int member) const { return sending_[member].IsDone(); }
  bool HasReceived(int member) const { return receiving_[member].IsDone(); }

  // Whether a message of that member's latest series had another label or length.
  bool IsDoubted(int member) const { return receiving_[member].receipts.doubted; }

  // Gives up all receives and messages up to that series. None of them may be lent.
  void Cancel(uint64_t series);

 private:
  struct Direction {
    uint64_t series = 0;
    uint64_t pieces = 0;  // Of that series.
    Receipts receipts;

    bool IsDone() const { return receipts.done == pieces; }
  };

  using Post = FunctionRef<void(const Slip&, size_t offset, size_t bytes)>;
  void ForEachPiece(Direction& direction, int member, Series series, size_t bytes, Post post) const;

  const SymmetricRegion& region_;
  uint64_t channel_;
  std::vector<Direction> sending_;
  std::vector<Direction> receiving_;
};

}  // namespace tileweave::internal
