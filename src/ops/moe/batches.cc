#include "ops/moe/batches.h"

#include <algorithm>
#include <utility>

#include "ops/fused/fused_call.h"

namespace tileweave::internal {
namespace {

// Taking an expert's own rows apart costs a pass over its weight, which fewer cannot hide.
constexpr int64_t kMinRowsApart = 24;

enum class Whose { kOwn, kOthers, kAll };

class Planner {
 public:
  Planner(const Routing& routing, int rank) : routing_(routing), own_(routing.GuestsFrom(rank)) {}

  BatchPlan Plan(double lead, double tail) {
    const int64_t experts = routing_.experts();
    std::vector<double> own_rows(experts);
    double total = 0;
    double busy = 0;
    for (int64_t expert = 0; expert < experts; ++expert) {
      total += own_rows[expert] = static_cast<double>(Select(expert, Whose::kOwn).size());
      busy += own_rows[expert] > 0 ? 1 : 0;
    }
    const double share =
        total < kMinRowsApart * busy ? 0 : std::min(total / (lead + tail + 1), 1.0);
    int64_t early = 0;  // Experts before this one lead, and those from `late` on trail.
    int64_t late = experts;
    for (double rows = 0; early < late && rows < lead * share;) rows += own_rows[early++];
    for (double rows = 0; early < late && rows < tail * share;) rows += own_rows[--late];

    for (int64_t expert = 0; expert < early; ++expert) Add(expert, Whose::kOwn);
    plan_.arrival = plan_.batches.size();
    for (int64_t expert = 0; expert < experts; ++expert)
      Add(expert, expert < early || expert >= late ? Whose::kOthers : Whose::kAll);
    plan_.departure = plan_.batches.size();
    for (int64_t expert = late; expert < experts; ++expert) Add(expert, Whose::kOwn);
    return std::move(plan_);
  }

 private:
  std::vector<int64_t> Select(int64_t expert, Whose whose) const {
    std::vector<int64_t> rows;
    const Range all = routing_.RowsOf(expert);
    for (int64_t row = all.begin; row < all.end(); ++row) {
      if (whose == Whose::kAll || own_.Contains(GuestOf(row)) == (whose == Whose::kOwn))
        rows.push_back(row);
    }
    return rows;
  }

  // A token may name one expert twice. Its second row then goes into a later batch.
  void Add(int64_t expert, Whose whose) {
    std::vector<std::vector<int64_t>> layers;
    size_t layer = 0;
    int64_t guest = -1;
    for (const int64_t row : Select(expert, whose)) {
      layer = std::exchange(guest, GuestOf(row)) == GuestOf(row) ? layer + 1 : 0;
      if (layer == layers.size()) layers.emplace_back();
      layers[layer].push_back(row);
    }
    for (const std::vector<int64_t>& rows : layers) {
      const int64_t parts = CeilDiv(std::ssize(rows), kMaxRoundRows);
      for (int64_t i = 0; i < parts; ++i) {
        const Range part = SplitEvenly(std::ssize(rows), parts, i);
        plan_.batches.push_back({expert, {rows.begin() + part.begin, rows.begin() + part.end()}});
      }
    }
  }

  int64_t GuestOf(int64_t row) const { return routing_.rows()[row].guest; }

  const Routing& routing_;
  Range own_;
  BatchPlan plan_;
};

}  // namespace

BatchPlan PlanBatches(const Routing& routing, int rank, double lead, double tail) {
  return Planner(routing, rank).Plan(lead, tail);
}

}  // namespace tileweave::internal
