#pragma once

#include <atomic>
#include <string_view>

#include "base/check.h"

namespace tileweave::internal {

// Holds `busy`, or throws kInvalidArgument if another thread does. Waiting for that thread would
// leave the order of the two calls to chance, and other ranks could choose differently.
class ExclusiveUse {
 public:
  ExclusiveUse(std::atomic<bool>& busy, std::string_view complaint) : busy_(busy) {
    Require(!busy.exchange(true, std::memory_order_acquire), "{}", complaint);
  }
  ExclusiveUse(const ExclusiveUse&) = delete;
  ExclusiveUse& operator=(const ExclusiveUse&) = delete;
  ~ExclusiveUse() { busy_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool>& busy_;
};

}  // namespace tileweave::internal
