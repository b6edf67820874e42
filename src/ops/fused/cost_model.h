#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/format.h"
#include "base/function_ref.h"
#include "ops/fused/collective.h"
#include "runtime/job/tuning.h"

// Predicts the time of a fused operator across hosts, to choose its rounds.
namespace tileweave::internal {

// Whether it is `a` that travels, rather than the product.
constexpr bool MovesInput(Collective collective) {
  return collective == Collective::kAllGather || collective == Collective::kAllToAllOfA;
}

// Across hosts, a rank multiplies its own rows apart from those that travel, to hide their way.
// That costs a pass over the weight, which fewer rows cannot make up for.
inline constexpr int64_t kMinOwnRows = 24;

// The model takes every quantized format for a byte.
inline int64_t ElementBytes(Format format) {
  return IsQuantized(format) ? 1 : Width(TypeOf(format));
}

// What all ranks know of a call. Of K and N, that is only the width of what travels.
struct CallShape {
  Collective collective;
  int ranks;
  int hosts;
  int64_t rows;  // Of one rank's product.
  int64_t width;
  int64_t element_bytes;  // Of what travels.

  // Whether a plan's rows are only those of the other ranks.
  bool KeepsOwnRowsApart() const {
    return hosts > 1 && (collective == Collective::kAllGather ||
                         (collective == Collective::kReduceScatter && hosts == ranks));
  }

  // In the tuning cache.
  std::string Key() const;

  bool operator==(const CallShape&) const = default;
};

struct Hardware {
  double link_bytes_per_second;
  double flops = 100e9;  // Of one rank.
  double memory_bytes_per_second = 15e9;
  // A message between two blocks, with the caches that it disturbs.
  double message_seconds = 50e-6;
  double cpu_seconds_per_byte = Link::kCpuSecondsPerByte;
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

// The candidate with the shortest predicted time.
RoundPlan ModelPlan(const CallShape& shape, int64_t other, const Hardware& hardware);

// The tuned plan, or else the model's if overlap across hosts pays. Without one, rounds on one host
// are as large as the heap allows, and across hosts the data travels in one piece.
// `other` is called only for the model, and must return the same on all ranks.
std::optional<RoundPlan> ChoosePlan(const CallShape& shape, const Tuning& tuning,
                                    FunctionRef<int64_t()> other);

}  // namespace tileweave::internal
