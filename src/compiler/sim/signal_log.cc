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

void SignalLog::Observe(int32_t stored) {
  if (stored == value()) return;
  *this = {};
  start_ = stored;
}

void SignalLog::Notify(Operation* op, int core, bool adds, int32_t operand, const Clock& clock) {
  const auto after = static_cast<int32_t>(adds ? static_cast<uint32_t>(value()) + operand : operand);
  entries_.push_back({op, core, adds && operand > 0 ? operand : 0, after, clock});
  if (entries_.size() <= kMaxLogged) return;
  if (!settled_) settled_ = entries_.front().clock;
  settled_->Join(entries_.front().clock);
  start_ = entries_.front().after;
  entries_.pop_front();
}

void SignalLog::Acquire(StringRef how, int32_t wanted, Clock& clock) const {
  if (settled_) clock.Join(*settled_);
  // What follows the last `set`, or the start, only counts upwards.
  size_t counting = entries_.size();
  while (counting > 0 && entries_[counting - 1].added > 0) --counting;
  const int64_t base = counting > 0 ? entries_[counting - 1].after : start_;
  if (!Compare(how, base, wanted) && how.front() != 'l') {
    if (counting > 0) clock.Join(entries_[counting - 1].clock);
    // A core's notifies come in order, so it can spare only its last ones.
    const int64_t spare = value() - (how == "ne" ? base + 1 : how == "gt" ? int64_t{wanted} + 1 : wanted);
    llvm::SmallDenseMap<int, int64_t> spared;
    for (size_t i = entries_.size(); i-- > counting;) {
      int64_t& sum = spared[entries_[i].core];
      if (sum <= spare && sum + entries_[i].added > spare) clock.Join(entries_[i].clock);
      sum += entries_[i].added;
    }
    return;
  }
  // The comparison has held since one notify.
  size_t since = entries_.size();
  while (since > 0 && Compare(how, entries_[since - 1].after, wanted)) --since;
  if (since < entries_.size() && (since > 0 || !Compare(how, start_, wanted))) clock.Join(entries_[since].clock);
}

}  // namespace tileweave::pto
