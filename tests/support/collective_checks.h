#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "tileweave/tileweave.h"

namespace tileweave::test {

enum class Collective {
  kAllReduce,
  kReduce,
  kReduceScatter,
  kAllGather,
  kGather,
  kScatter,
  kBroadcast,
  kAllToAll,
  kAllToAllV,
  kSendReceive,
  kSendToRoot,
};
inline constexpr int kNumCollectives = static_cast<int>(Collective::kSendToRoot) + 1;

// Runs a collective on uint32 data that follows from the seed, as do the root and whether it is in
// place. Returns what is wrong with this rank's result; empty if nothing is.
std::string CheckCollective(Team& team, Collective collective, size_t count, uint32_t seed);

}  // namespace tileweave::test
