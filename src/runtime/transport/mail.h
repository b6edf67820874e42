#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <tuple>

#include "runtime/transport/transport.h"

namespace tileweave::internal {

// Brings a transport's incoming messages together with their receives, whichever come first. It
// holds no memory for a peer that has sent nothing. Not thread-safe.
class Mail {
 public:
  // Brings a message's data to its place, and counts it there. With a null, it declines that.
  using Fetch = std::function<void(std::byte* to, Receipts* receipts)>;

  // The data is valid only during the call.
  void Arrive(const Slip& slip, std::span<const std::byte> data);
  // The data is still with its sender.
  void Offer(const Slip& slip, size_t bytes, Fetch fetch);

  // See Transport.
  void Receive(const Slip& slip, std::span<std::byte> to, Receipts& receipts);
  void Discard(uint64_t channel, uint64_t end_of_series);
  void DiscardAll();

 private:
  using Key = std::tuple<uint64_t, uint64_t, int, uint64_t>;
  // A receive if it has receipts, and otherwise a message.
  struct Half {
    Label label;
    size_t bytes;
    std::byte* to = nullptr;
    Receipts* receipts = nullptr;
    Fetch fetch = nullptr;
  };
  using Halves = std::map<Key, Half>;

  static Key KeyOf(const Slip& slip) { return {slip.channel, slip.series, slip.rank, slip.number}; }
  static bool Match(const Half& receive, const Half& message);
  void Meet(const Slip& slip, Half half);
  void Erase(Halves::iterator first, Halves::iterator last);

  Halves waiting_;
};

}  // namespace tileweave::internal
