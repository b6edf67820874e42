#include "ops/fused/cost_model.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "compute/matmul.h"

namespace tileweave::internal {
namespace {

struct Stage {
  double compute;
  double wire;
};

Stage StageOf(const CallShape& shape, double rows, double k, double n, const Hardware& hardware) {
  // Each pass over the weight costs as much as 8 more rows would, and A is packed again for every
  // block.
  const double arithmetic = 2 * (rows + 8 * std::ceil(rows / 256)) * k * n / hardware.flops;
  const double memory = sizeof(float) * k / hardware.memory_bytes_per_second;
  const bool gathers = MovesInput(shape.collective);
  const double passes = shape.collective == Collective::kAllReduce ? 2 : 1;
  const double bytes = passes * rows * (gathers ? k : n) *
                       static_cast<double>(shape.element_bytes) * (shape.hosts - 1) / shape.hosts;
  return {std::max(arithmetic, memory * n) + 3 * memory * rows,
          bytes / hardware.link_bytes_per_second};
}

std::vector<Stage> StagesOf(const CallShape& shape, int64_t other, const RoundPlan& plan,
                            const Hardware& hardware) {
  const bool gathers = MovesInput(shape.collective);
  const int64_t cols = gathers ? other : shape.width;
  const double messages = hardware.message_seconds * (shape.ranks - 1);
  const int64_t rows =
      shape.KeepsOwnRowsApart() ? plan.rows * shape.ranks / (shape.ranks - 1) : plan.rows;
  BlockGrid grid(shape.rows, cols,
                 {EvenStep(shape.rows, rows), RoundUp(CeilDiv(cols, plan.col_parts), kMaxPanelCols),
                  plan.halvings});
  std::vector<Stage> stages;
  while (const std::optional<Block> block = grid.Next()) {
    stages.push_back(StageOf(shape, static_cast<double>(block->rows.size),
                             static_cast<double>(gathers ? shape.width : other),
                             static_cast<double>(block->cols.size), hardware));
    Stage& stage = stages.back();
    stage.compute +=
        messages + stage.wire * hardware.link_bytes_per_second * hardware.cpu_seconds_per_byte;
  }
  return stages;
}

// Data leaves well ahead of its use. The `lead`, a share of the work, needs none.
double GatheringTime(const std::vector<Stage>& stages, double lead, double latency) {
  double computed = 0;
  double arrived = 0;
  for (const Stage& stage : stages) {
    arrived += stage.wire;
    computed = std::max(computed + stage.compute * lead, arrived + latency);
    computed += stage.compute * (1 - lead);
  }
  return computed;
}

// Data leaves after its block, but for the `trail`, and is needed before the third after that.
double ReducingTime(const std::vector<Stage>& stages, double trail, double latency) {
  double computed = 0;
  std::array<double, 3> arrived{};  // The latest first.
  for (const Stage& stage : stages) {
    computed = std::max(computed, arrived[2]) + stage.compute * (1 - trail);
    arrived = {std::max(arrived[0], computed) + stage.wire, arrived[0], arrived[1]};
    computed += stage.compute * trail;
  }
  return std::max(computed, arrived[0] + latency);
}

// Blocks cost messages and passes over the operands, so they must hide more than those. They also
// bound the memory of a large call.
bool ShouldOverlap(const CallShape& shape, const Tuning& tuning) {
  constexpr double kMostStagedBytes = 64 * kMiB;
  constexpr int kUsualRounds = 16;
  const auto bytes = static_cast<double>(shape.rows * shape.width * shape.element_bytes);
  const double staged =
      MovesInput(shape.collective) ? bytes : static_cast<double>(shape.rows * shape.width * 8);
  if (staged > kMostStagedBytes) return true;
  const Hardware hardware = {tuning.link.bytes_per_second};
  const double idle =
      1 / hardware.link_bytes_per_second - hardware.cpu_seconds_per_byte / tuning.threads;
  const double passes = shape.collective == Collective::kAllReduce ? 2 : 1;
  const double message = std::max(hardware.message_seconds, tuning.link.message_seconds);
  return idle * passes * bytes * (shape.hosts - 1) / shape.hosts >
         tuning.link.latency + kUsualRounds * message * (shape.ranks - 1);
}

}  // namespace

std::string CallShape::Key() const {
  return fmt::format("{} ranks={} hosts={} rows={} width={} bytes={}", FusedName(collective), ranks,
                     hosts, rows, width, element_bytes);
}

Prediction Predict(const CallShape& shape, int64_t other, const RoundPlan& plan,
                   const Hardware& hardware) {
  const std::vector<Stage> stages = StagesOf(shape, other, plan, hardware);
  if (stages.empty()) return {0, 0, 0};
  const bool gathers = MovesInput(shape.collective);
  const Stage whole = StageOf(shape, static_cast<double>(shape.rows),
                              static_cast<double>(gathers ? shape.width : other),
                              static_cast<double>(gathers ? other : shape.width), hardware);
  const double latency = hardware.message_seconds;
  const double own = shape.KeepsOwnRowsApart() ? 1.0 / shape.ranks : 0;
  return {whole.compute, whole.wire,
          gathers ? GatheringTime(stages, own, latency) : ReducingTime(stages, own, latency)};
}

std::vector<RoundPlan> CandidatePlans(const CallShape& shape) {
  // The GEMM gains nothing from more than 256 rows at once.
  const bool whole_rows =
      MovesInput(shape.collective) || shape.collective == Collective::kAllToAllOfProduct;
  std::vector<RoundPlan> plans;
  for (int64_t rows = 256; rows >= 64; rows /= 2) {
    if (rows > 64 && rows / 2 >= shape.rows) continue;
    for (int64_t parts = 1; parts <= (whole_rows ? 1 : 8); parts *= 2) {
      for (int64_t halvings = 0; halvings <= (whole_rows ? 0 : 4); ++halvings) {
        if ((parts << halvings) <= std::clamp<int64_t>(shape.width / kMaxPanelCols, 1, 16))
          plans.push_back({rows, parts, halvings});
      }
    }
  }
  return plans;
}

RoundPlan ModelPlan(const CallShape& shape, int64_t other, const Hardware& hardware) {
  CallShape sample = shape;  // Further rounds would be more of the same.
  sample.rows = std::min<int64_t>(shape.rows, 4096);
  return std::ranges::min(CandidatePlans(sample), {}, [&](const RoundPlan& plan) {
    return Predict(sample, other, plan, hardware).total;
  });
}

std::optional<RoundPlan> ChoosePlan(const CallShape& shape, const Tuning& tuning,
                                    FunctionRef<int64_t()> other) {
  if (!tuning.plans.empty()) {
    if (const auto tuned = tuning.plans.find(shape.Key()); tuned != tuning.plans.end())
      return tuned->second;
  }
  if (shape.hosts == 1 || !ShouldOverlap(shape, tuning)) return std::nullopt;
  Hardware hardware = {tuning.link.bytes_per_second};
  hardware.flops *= tuning.threads;
  return ModelPlan(shape, other(), hardware);
}

}  // namespace tileweave::internal
