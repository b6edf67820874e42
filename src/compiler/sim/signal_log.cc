#include "compiler/sim/signal_log.h"

namespace tileweave::pto {
namespace {

// Older notifies count as known to every waiter.
constexpr size_t kMaxLogged = 4096;

}  // namespace

bool Compare(StringRef how, double a, double b) {
  if (how == "eq" || how == "ne") return (a == b) == (how == "eq");
  return how == "lt" ? a < b : how == "le" ? a <= b : how == "gt" ? a > b : a >= b;
}

StringRef Opposite(StringRef how) {
  constexpr std::array<StringRef, 6> kPairs = {"eq", "ne", "lt", "ge", "gt", "le"};
  return kPairs[(llvm::find(kPairs, how) - kPairs.begin()) ^ 1];
}

void SignalLog::Observe(int32_t stored) {
  if (stored == value()) return;
  *this = {};
  start_ = stored;
}

const Touch* SignalLog::Rival(const Touch& touch, int32_t operand, const Clock& known) const {
  if (touch.how == Touching::kAtomic)
    return last_set_ && !known.Covers(last_set_->epoch) ? &*last_set_ : nullptr;
  for (const Entry& entry : llvm::reverse(entries_)) {
    const bool sets = entry.touch.how == Touching::kWrite;
    if (!known.Covers(entry.touch.epoch) && (!sets || entry.after != operand)) return &entry.touch;
    if (sets && entry.after != operand) break;
  }
  return nullptr;
}

void SignalLog::Notify(const Touch& touch, int32_t operand, const Clock& clock) {
  const bool adds = touch.how == Touching::kAtomic;
  if (!adds) last_set_ = touch;
  const auto after =
      static_cast<int32_t>(adds ? static_cast<uint32_t>(value()) + operand : operand);
  entries_.push_back({touch, adds && operand > 0 ? operand : 0, after, clock});
  rising_ = entries_.back().added > 0 ? std::min(rising_ + 1, kMaxLogged) : 0;
  senders_.insert(touch.epoch.core);
  if (rising_ == 0) senders_.clear();
  if (entries_.size() <= kMaxLogged) return;
  if (!settled_) settled_ = entries_.front().clock;
  settled_->Join(entries_.front().clock);
  start_ = entries_.front().after;
  entries_.pop_front();
}

bool SignalLog::Acquire(StringRef how, int32_t wanted, Clock& clock) const {
  if (settled_) clock.Join(*settled_);
  // What follows the last `set`, or the start, only counts upwards.
  const size_t counting = entries_.size() - rising_;
  const int64_t base = counting > 0 ? entries_[counting - 1].after : start_;
  if (!Compare(how, base, wanted) && how.front() != 'l') {
    if (counting > 0) clock.Join(entries_[counting - 1].clock);
    // A core's notifies come in order, so it can spare only its last ones.
    const int64_t spare = value() - (how == "ne"   ? base + 1
                                     : how == "gt" ? int64_t{wanted} + 1
                                                   : wanted);
    llvm::SmallDenseMap<int, int64_t> spared;
    std::vector<Clock::Weighted> dispensable;
    for (size_t i = entries_.size(), needed = 0; needed < senders_.size() && i-- > counting;) {
      int64_t& sum = spared[entries_[i].touch.epoch.core];
      if (sum > spare) continue;
      sum += entries_[i].added;
      if (sum <= spare) {
        dispensable.push_back({&entries_[i].clock, entries_[i].added});
        continue;
      }
      clock.Join(entries_[i].clock);
      ++needed;
    }
    // One that stands in for another may know as much.
    if (!dispensable.empty()) clock.JoinDespite(dispensable, spare);
    return true;
  }
  // The comparison has held since one notify.
  size_t since = entries_.size();
  while (since > 0 && Compare(how, entries_[since - 1].after, wanted)) --since;
  if (since == entries_.size() || (since == 0 && Compare(how, start_, wanted))) return false;
  // Any set since then would have done as well.
  std::vector<Clock::Weighted> enough;
  for (size_t i = since; i < entries_.size(); ++i) {
    if (i == since || entries_[i].touch.how == Touching::kWrite)
      enough.push_back({&entries_[i].clock, 1});
  }
  clock.JoinDespite(enough, std::ssize(enough) - 1);
  return true;
}

}  // namespace tileweave::pto
