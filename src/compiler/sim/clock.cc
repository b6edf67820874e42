#include "compiler/sim/clock.h"

#include <algorithm>
#include <functional>

namespace tileweave::pto {

uint32_t Clock::Count(int core, Pipe lane) const {
  if (core == core_) return own_[static_cast<int>(lane)];
  const size_t index = static_cast<size_t>(core) * kNumLanes + static_cast<int>(lane);
  return others_ && index < others_->size() ? (*others_)[index] : 0;
}

int Clock::NumCores() const {
  return std::max<int>(core_ + 1, others_ ? others_->size() / kNumLanes : 0);
}

std::vector<int> Clock::Behind(const Clock& other) const {
  std::vector<int> cores;
  for (int core = 0; core < other.NumCores(); ++core) {
    bool behind = false;
    for (int lane = 0; lane < kNumLanes; ++lane)
      behind |= Count(core, static_cast<Pipe>(lane)) < other.Count(core, static_cast<Pipe>(lane));
    if (behind) cores.push_back(core);
  }
  return cores;
}

void Clock::JoinDespite(std::span<const Weighted> clocks, int64_t spare) {
  std::vector<std::pair<double, int64_t>> higher;
  const auto certain = [&](double known, const auto& part_of) {
    higher.clear();
    for (const auto [clock, weight] : clocks) {
      if (part_of(*clock) > known) higher.emplace_back(part_of(*clock), weight);
    }
    std::ranges::sort(higher, std::greater());
    int64_t sum = 0;
    for (const auto& [value, weight] : higher) {
      if ((sum += weight) > spare) return value;
    }
    return known;
  };
  int cores = 0;
  for (const Weighted& each : clocks) cores = std::max(cores, each.clock->NumCores());
  Counts counts(static_cast<size_t>(cores) * kNumLanes);
  for (int i = 0; i < std::ssize(counts); ++i) {
    const auto count_in = [i](const Clock& clock) {
      return clock.Count(i / kNumLanes, static_cast<Pipe>(i % kNumLanes));
    };
    counts[i] = certain(count_in(*this), count_in);
  }
  // As the clock of a core that is none of those.
  Clock common(std::max(cores, core_ + 1));
  common.others_ = std::make_shared<const Counts>(std::move(counts));
  common.time = certain(time, [](const Clock& clock) { return clock.time; });
  Join(common);
}

void Clock::Join(const Clock& other) {
  time = std::max(time, other.time);
  for (int lane = 0; lane < kNumLanes; ++lane)
    own_[lane] = std::max(own_[lane], other.Count(core_, static_cast<Pipe>(lane)));
  if (other.core_ == core_ && (!other.others_ || other.others_ == others_)) return;
  Counts joined = other.others_ ? *other.others_ : Counts();
  const auto raise = [&](size_t index, uint32_t count) {
    if (index >= joined.size()) joined.resize(index + 1);
    joined[index] = std::max(joined[index], count);
  };
  for (int lane = 0; lane < kNumLanes && other.core_ != core_; ++lane)
    raise(static_cast<size_t>(other.core_) * kNumLanes + lane, other.own_[lane]);
  for (size_t i = 0; others_ && i < others_->size(); ++i) raise(i, (*others_)[i]);
  if (other.others_ && joined == *other.others_) {
    others_ = other.others_;
  } else if (!others_ || joined != *others_) {
    others_ = std::make_shared<const Counts>(std::move(joined));
  }
}

}  // namespace tileweave::pto
