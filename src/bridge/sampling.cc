#include "bridge/sampling.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

namespace tileweave::bridge {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr size_t kBlock = 64;

struct Candidate {
  float value;  // A score, and later a weight.
  int32_t token;
};

constexpr auto kIsBetter = [](const Candidate& a, const Candidate& b) {
  return a.value > b.value || (a.value == b.value && a.token < b.token);
};

// Returns the least score that it keeps.
float KeepBest(std::vector<Candidate>& candidates, size_t count) {
  if (candidates.size() <= count) return -kInfinity;
  const auto last = candidates.begin() + static_cast<int64_t>(count) - 1;
  std::nth_element(candidates.begin(), last, candidates.end(), kIsBetter);
  const float least = last->value;
  std::erase_if(candidates, [least](const Candidate& each) { return each.value < least; });
  return least;
}

// Empty if one is NaN.
std::vector<Candidate> Best(std::span<const float> scores, size_t count) {
  std::vector<Candidate> best;
  size_t room = 2 * count + kBlock;
  best.reserve(std::min(scores.size(), room + kBlock));
  float least = -kInfinity;
  for (size_t first = 0; first < scores.size(); first += kBlock) {
    const size_t end = std::min(first + kBlock, scores.size());
    int below = 0;
    for (size_t i = first; i < end; ++i) below += scores[i] < least ? 1 : 0;
    if (first + below == end) continue;
    for (size_t i = first; i < end; ++i) {
      if (std::isnan(scores[i])) return {};
      if (scores[i] >= least && scores[i] > -kInfinity)
        best.push_back({scores[i], static_cast<int32_t>(i)});
    }
    if (best.size() < room) continue;
    least = KeepBest(best, count);
    room = 2 * best.size() + kBlock;
  }
  KeepBest(best, count);
  return best;
}

double Total(std::span<const Candidate> candidates) {
  double total = 0;
  for (const Candidate& each : candidates) total += each.value;
  return total;
}

// Keeps the fewest of the best that have this share of the weight, by halving: nothing is sorted.
void KeepShare(std::vector<Candidate>& candidates, double share) {
  double lacking = share * Total(candidates);
  auto first = candidates.begin();
  for (auto end = candidates.end(); end - first > 1;) {
    const auto middle = first + (end - first) / 2;
    std::nth_element(first, middle, end, kIsBetter);
    if (const double better = Total({first, middle}); better < lacking) {
      lacking -= better;
      first = middle;
    } else {
      end = middle;
    }
  }
  candidates.erase(first + 1, candidates.end());
}

}  // namespace

int64_t Draw(std::span<const float> scores, const Sampling& how, double uniform) {
  std::vector<Candidate> left =
      Best(scores, how.top_k > 0 ? std::min<size_t>(how.top_k, scores.size()) : scores.size());
  if (left.empty()) return -1;
  const float top = std::ranges::max(left, {}, &Candidate::value).value;
  if (top == kInfinity) return -1;
  for (Candidate& each : left)
    each.value = std::exp(static_cast<float>((each.value - top) / how.temperature));
  if (how.top_p < 1) KeepShare(left, how.top_p);
  std::erase_if(left, [&](const Candidate& x) { return x.value < how.min_p || x.value == 0; });
  double rest = uniform * Total(left);
  for (const Candidate& each : left) {
    if (rest -= each.value; rest < 0) return each.token;
  }
  return left.empty() ? -1 : left.back().token;
}

void Penalize(std::span<float> scores, std::span<const int64_t> tokens, float penalty) {
  std::vector<bool> done(scores.size());
  for (const int64_t token : tokens) {
    // An embedding may have more rows than the output layer.
    if (token < 0 || token >= std::ssize(scores) || done[token]) continue;
    done[token] = true;
    scores[token] = scores[token] < 0 ? scores[token] * penalty : scores[token] / penalty;
  }
}

}  // namespace tileweave::bridge
