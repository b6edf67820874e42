#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/tuning.h"

// Predicts the time of a fused operator across hosts, to choose its rounds.
namespace tileweave::internal {

enum class Collective : uint8_t { kAllGather, kReduceScatter, kAllReduce };

// What all ranks know of a call. Of K and N, that is only the width of what travels.
struct CallShape {
  Collective collective;
  int ranks;
  int hosts;
  int64_t rows;  // Of one rank's product.
  int64_t width;
  int64_t element_bytes;  // Of what travels.

  // In the tuning cache.
  std::string Key() const;

  bool operator==(const CallShape&) const = default;
};

struct Hardware {
  double link_bytes_per_second;
  double flops = 100e9;  // Of one rank.
  double memory_bytes_per_second = 15e9;
  double message_seconds =
      50e-6;  // A message between two blocks, with the caches that it disturbs.
};

struct Prediction {
  double compute;  // As one block.
  double wire;
  double total;
};

// `other` is the one of K and N that is not the width.
Prediction Predict(const CallShape& shape, int64_t other, const RoundPlan& plan,
                   const Hardware& hardware);

std::vector<RoundPlan> CandidatePlans(const CallShape& shape);

// The candidate with the shortest predicted time, if K and N were equal.
RoundPlan ModelPlan(const CallShape& shape, const Hardware& hardware);

// The tuned plan, or across hosts the model's. Otherwise rounds are as large as the heap allows.
std::optional<RoundPlan> ChoosePlan(const CallShape& shape, const Tuning& tuning);

}  // namespace tileweave::internal
