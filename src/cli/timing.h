#pragma once

#include <functional>
#include <span>
#include <vector>

#include "tileweave/team.h"

namespace tileweave::cli {

// Seconds per call, one value for each round of a measurement.
using Samples = std::vector<double>;

struct TimingPlan {
  double seconds = 1;  // Roughly, for all variants together.
  int min_rounds = 5;
};

// Collective. Times each variant once per round, in an order that rotates, so that a machine whose
// speed drifts treats them alike. A sample starts at a barrier, repeats a short call for about half
// a millisecond, and is the time of the slowest rank.
std::vector<Samples> TimeInterleaved(Team& team, std::span<const std::function<void()>> variants,
                                     TimingPlan plan);

// `share` 0.5 is the median.
double Quantile(Samples samples, double share);
inline double Median(const Samples& samples) { return Quantile(samples, 0.5); }

// x / y, round by round.
Samples Ratios(const Samples& x, const Samples& y);

}  // namespace tileweave::cli
