// Vector clocks over the pipes of all cores.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "compiler/ir/machine.h"

namespace tileweave::pto {

// A core's pipes, and in the place of Pipe::kAll its DMA engine.
constexpr int kNumLanes = kNumPipes + 1;
constexpr Pipe kDma = Pipe::kAll;

// The `count`th op of a lane, from 1.
struct Epoch {
  int core = 0;
  Pipe lane = Pipe::kS;
  uint32_t count = 0;
};

// How many ops of each lane are known to be complete. Flags within a core are far more common than
// any between cores, so the other cores' part is shared between copies.
class Clock {
 public:
  explicit Clock(int core = 0) : core_(core) {}

  bool Covers(const Epoch& epoch) const { return Count(epoch.core, epoch.lane) >= epoch.count; }
  // The cores of which `other` knows more.
  std::vector<int> Behind(const Clock& other) const;
  uint32_t Count(int core, Pipe lane) const;
  void Set(Pipe lane, uint32_t count) { own_[static_cast<int>(lane)] = count; }
  // `other` may be that of any core.
  void Join(const Clock& other);

  struct Weighted {
    const Clock* clock;
    int64_t weight;
  };
  // Learns what `clocks` tell even if any of them are left out whose weights add up to `spare`.
  void JoinDespite(std::span<const Weighted> clocks, int64_t spare);

  // When all that it covers has happened, by the cost model, in microseconds.
  double time = 0;

 private:
  using Counts = std::vector<uint32_t>;

  // It knows nothing of the cores from this one on.
  int NumCores() const;
  // By core and lane, for at least NumCores().
  Counts Flat(int cores) const;

  int core_;
  std::array<uint32_t, kNumLanes> own_ = {};
  std::shared_ptr<const Counts> others_;
};

}  // namespace tileweave::pto
