#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>

#include "runtime/transport/transport.h"

namespace tileweave::internal {

// Brings a transport's incoming messages together with their receives, whichever come first. It
// keeps only what arrives before its receive. Not thread-safe.
class Mail {
 public:
  // See Wire::Listener. Never null.
  std::byte* Place(const Slip& slip, size_t bytes, size_t filled);
  void Arrive(const Slip& slip, size_t bytes);

  // See Transport.
  void Receive(const Slip& slip, std::span<std::byte> to, Receipt& receipt);
  void Discard(uint64_t channel, uint64_t end_of_series);

 private:
  struct Terms {
    Label label;
    size_t bytes;
  };

  struct Entry {
    std::optional<Terms> sent;
    std::unique_ptr<std::byte[]> kept;
    bool has_arrived = false;
    Terms expected{};
    std::byte* to = nullptr;
    Receipt* receipt = nullptr;  // Null until there is a receive.
  };
  using Entries = std::map<Slip::Name, Entry>;

  static bool Deliver(Entry& entry, size_t filled);
  void Finish(Entries::iterator entry);

  Entries entries_;
  std::byte nowhere_{};
};

}  // namespace tileweave::internal
