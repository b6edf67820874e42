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

  // The memory and the receipt are the transport's until that is done. See Transport.
  void Send(int member, Series series, std::span<const std::byte> data, Receipt& receipt);
  void Receive(int member, Series series, std::span<std::byte> to, Receipt& receipt);

  // Gives up all receives and messages up to that series. None of them may be long.
  void Cancel(uint64_t series);

 private:
  struct Direction {
    uint64_t series = 0;
    uint64_t messages = 0;  // Of that series.
  };

  Slip Next(Direction& direction, int member, Series series, Receipt& receipt) const;

  const SymmetricRegion& region_;
  uint64_t channel_;
  std::vector<Direction> sending_;
  std::vector<Direction> receiving_;
};

}  // namespace tileweave::internal
