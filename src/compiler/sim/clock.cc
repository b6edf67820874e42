#include "compiler/sim/clock.h"

#include <algorithm>

namespace tileweave::pto {

uint32_t Clock::Count(int core, Pipe lane) const {
  if (core == core_) return own_[static_cast<int>(lane)];
  const size_t index = static_cast<size_t>(core) * kNumLanes + static_cast<int>(lane);
  return others_ && index < others_->size() ? (*others_)[index] : 0;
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
