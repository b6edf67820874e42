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

Clock::Counts Clock::Flat(int cores) const {
  Counts counts(static_cast<size_t>(cores) * kNumLanes);
  if (others_) std::ranges::copy(*others_, counts.begin());
  std::ranges::copy(own_, counts.begin() + static_cast<ptrdiff_t>(core_) * kNumLanes);
  return counts;
}

std::vector<int> Clock::Behind(const Clock& other) const {
  const int count = std::max(NumCores(), other.NumCores());
  const Counts mine = Flat(count), theirs = other.Flat(count);
  std::vector<int> cores;
  for (int core = 0; core < count; ++core) {
    int behind = 0;
    for (int i = core * kNumLanes; i < (core + 1) * kNumLanes; ++i) behind |= mine[i] < theirs[i];
    if (behind != 0) cores.push_back(core);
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
      sum += weight;
      if (sum > spare) return value;
    }
    return known;
  };
  int cores = NumCores();
  for (const Weighted& each : clocks) cores = std::max(cores, each.clock->NumCores());
  Counts counts = Flat(cores);
  // Most counts cannot rise, and need no sorting.
  std::vector<int64_t> above(counts.size());
  for (const auto [clock, weight] : clocks) {
    const Counts theirs = clock->Flat(cores);
    for (size_t i = 0; i < counts.size(); ++i) above[i] += theirs[i] > counts[i] ? weight : 0;
  }
  for (int i = 0; i < std::ssize(counts); ++i) {
    if (above[i] <= spare) continue;
    counts[i] = certain(counts[i], [i](const Clock& clock) {
      return clock.Count(i / kNumLanes, static_cast<Pipe>(i % kNumLanes));
    });
  }
  // As the clock of a core that is none of those.
  Clock common(cores);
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
  const auto raise = [&](size_t first, std::span<const uint32_t> counts) {
    joined.resize(std::max(joined.size(), first + counts.size()));
    for (size_t i = 0; i < counts.size(); ++i)
      joined[first + i] = std::max(joined[first + i], counts[i]);
  };
  // A core that has done nothing takes no room.
  if (other.core_ != core_ && other.own_ != decltype(own_){})
    raise(static_cast<size_t>(other.core_) * kNumLanes, other.own_);
  if (others_) raise(0, *others_);
  if (other.others_ && joined == *other.others_) {
    others_ = other.others_;
  } else if (!others_ || joined != *others_) {
    others_ = std::make_shared<const Counts>(std::move(joined));
  }
}

}  // namespace tileweave::pto
