#include "cli/timing.h"

#include <algorithm>
#include <cmath>

#include "runtime/job/wait_policy.h"
#include "tileweave/collectives.h"

namespace tileweave::cli {
namespace {

constexpr double kSampleSeconds = 500e-6;
constexpr int kMaxRounds = 1001;

double TimeCalls(Team& team, const std::function<void()>& call, int repeats) {
  team.Barrier();
  const internal::Clock::time_point start = internal::Clock::now();
  for (int i = 0; i < repeats; ++i) call();
  double seconds = internal::Seconds(internal::Clock::now() - start).count() / repeats;
  AllReduce(team, &seconds, &seconds, 1, DType::kFp64, ReduceOp::kMax);
  return seconds;
}

}  // namespace

std::vector<Samples> TimeInterleaved(Team& team, std::span<const std::function<void()>> variants,
                                     TimingPlan plan) {
  std::vector<int> repeats;
  double round_seconds = 0;
  for (const std::function<void()>& call : variants) {
    double seconds = TimeCalls(team, call, 1);  // Also warms up.
    if (seconds < 0.02) seconds = std::min(seconds, TimeCalls(team, call, 8));
    if (seconds < kSampleSeconds / 10) seconds = TimeCalls(team, call, 64);
    repeats.push_back(static_cast<int>(std::clamp(kSampleSeconds / seconds, 1.0, 10000.0)));
    round_seconds += repeats.back() * seconds;
  }
  const auto rounds = static_cast<int>(
      std::clamp<double>(plan.seconds / round_seconds, plan.min_rounds, kMaxRounds));
  std::vector<Samples> samples(variants.size());
  for (int round = 0; round < rounds; ++round) {
    for (size_t step = 0; step < variants.size(); ++step) {
      // Every other round runs backwards, so that no variant always follows the same one.
      const size_t turn = (round / 2 + step) % variants.size();
      const size_t i = round % 2 == 0 ? turn : variants.size() - 1 - turn;
      samples[i].push_back(TimeCalls(team, variants[i], repeats[i]));
    }
  }
  return samples;
}

double Quantile(Samples samples, double share) {
  std::ranges::sort(samples);
  const double position = share * static_cast<double>(samples.size() - 1);
  return std::lerp(samples[static_cast<size_t>(std::floor(position))],
                   samples[static_cast<size_t>(std::ceil(position))],
                   position - std::floor(position));
}

Samples Ratios(const Samples& x, const Samples& y) {
  Samples ratios(x.size());
  std::ranges::transform(x, y, ratios.begin(), std::divides());
  return ratios;
}

}  // namespace tileweave::cli
