#include "compiler/sim/timeline.h"

#include "base/trace_events.h"

namespace tileweave::pto {
namespace {

// Later ops still count towards the utilisation.
constexpr size_t kMaxSpans = 500'000;

}  // namespace

std::string_view LaneName(Pipe lane) { return lane == kDma ? "DMA" : Name(lane); }

double EstimateMicroseconds(Pipe lane, int64_t bytes, int64_t products) {
  // By lane: S, V, M, MTE1, MTE2, MTE3, FIX, DMA.
  constexpr std::array<double, kNumLanes> kStartCycles = {4, 20, 20, 20, 200, 200, 100, 1000};
  constexpr std::array<double, kNumLanes> kBytesPerCycle = {4, 256, 1e9, 256, 64, 64, 128, 16};
  constexpr double kProductsPerCycle = 4096;
  const int i = static_cast<int>(lane);
  return (kStartCycles[i] + static_cast<double>(bytes) / kBytesPerCycle[i] +
          static_cast<double>(products) / kProductsPerCycle) /
         kCyclesPerMicrosecond;
}

void Timeline::Add(int core, Pipe lane, Operation* op, double start, double end) {
  if (spans_.size() < kMaxSpans) spans_.push_back({core, lane, op, start, end});
  busy_[{core, lane}] += end - start;
  end_ = std::max(end_, end);
}

void Timeline::Finish(ArrayRef<std::pair<int, std::string>> cores, SimResult& result) const {
  result.microseconds = end_;
  const auto track = [](int core, Pipe lane) { return core * kNumLanes + static_cast<int>(lane); };
  internal::TraceEvents events("ns", "an estimate from a cost model, not a measurement");
  for (int rank = 0; rank <= cores.back().first; ++rank)
    events.NameRank(rank, fmt::format("rank {} (estimate)", rank));
  for (const auto& [key, busy] : busy_) {
    const auto& [rank, core] = cores[key.first];
    result.loads.push_back({core, LaneName(key.second), busy / end_});
    events.NameTrack(
        rank, track(key.first, key.second),
        fmt::format("{} {}, {:.0f}% busy", core, LaneName(key.second), 100 * busy / end_));
  }
  for (const Span& span : spans_) {
    events.AddSpan(cores[span.core].first, track(span.core, span.lane),
                   span.lane <= Pipe::kM ? "compute" : "transfer",
                   span.op->getName().getStringRef(), span.start, span.end - span.start,
                   {{"line", LineOf(span.op)}});
  }
  result.timeline = std::move(events).Finish();
}

}  // namespace tileweave::pto
