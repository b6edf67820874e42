#include "compiler/sim/signal_log.h"

#include <numeric>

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

void SignalLog::Restart(int32_t stored) {
  *this = {};
  start_ = stored;
}

const Touch* SignalLog::Rival(const Touch& touch, int32_t operand, const Clock& known) const {
  const bool adds = touch.how == Touching::kAtomic;
  for (const auto& [set, value] : last_sets_) {
    if (!known.Covers(set.epoch) && (adds || value != operand)) return &set;
  }
  if (adds) return nullptr;
  for (const Entry& entry : llvm::reverse(entries_)) {
    const bool same = entry.sets() && entry.operand == operand;
    if (!known.Covers(entry.touch.epoch) && !same) return &entry.touch;
    if (entry.sets() && !same) break;
  }
  return nullptr;
}

void SignalLog::Notify(const Touch& touch, int32_t operand, const Clock& clock) {
  const bool adds = touch.how == Touching::kAtomic;
  if (!adds) {
    llvm::erase_if(last_sets_, [&](const auto& set) { return clock.Covers(set.first.epoch); });
    last_sets_.emplace_back(touch, operand);
  }
  const auto after =
      static_cast<int32_t>(adds ? static_cast<uint32_t>(value()) + operand : operand);
  entries_.push_back({touch, operand, after, clock});
  latest_[touch.epoch.core] = touch.epoch;
  if (entries_.size() <= kMaxLogged) return;
  if (!settled_) settled_ = entries_.front().clock;
  settled_->Join(entries_.front().clock);
  start_ = entries_.front().after;
  entries_.pop_front();
}

SignalLog::Entries SignalLog::FirstUnknown(Knows knows) const {
  // A core's notifies come in order, so only its last ones can be unknown.
  llvm::SmallDenseSet<int> senders;
  for (const auto& [core, epoch] : latest_) {
    if (!knows(epoch)) senders.insert(core);
  }
  auto first = entries_.end();
  for (auto entry = first; !senders.empty() && entry != entries_.begin();) {
    if (!knows((--entry)->touch.epoch)) {
      first = entry;
    } else if (entry->sets()) {
      break;
    } else {
      senders.erase(entry->touch.epoch.core);
    }
  }
  return first;
}

bool SignalLog::JoinSufficient(ArrayRef<const Entry*> adds, int64_t value, StringRef how,
                               int64_t wanted, Clock& learnt) {
  const bool down = how == "lt" || how == "le" || (how == "eq" && wanted < value);
  const bool strict = how == "lt" || how == "gt" || how == "ne";
  // An add's gain is how far it takes the sum of its core's adds beyond the furthest so far.
  struct Sender {
    int64_t sum = 0, furthest = 0, spared = 0;
  };
  llvm::SmallDenseMap<int, Sender> senders;
  SmallVector<int64_t> gains;
  int64_t spare = -std::abs(wanted - value) - (strict ? 1 : 0);
  int64_t stride = 0;
  for (const Entry* add : adds) {
    stride = std::gcd<int64_t, int64_t>(stride, add->operand);
    Sender& sender = senders[add->touch.epoch.core];
    sender.sum += add->operand;
    const int64_t reached = how == "ne" ? std::abs(sender.sum) : down ? -sender.sum : sender.sum;
    gains.push_back(std::max<int64_t>(reached - sender.furthest, 0));
    sender.furthest += gains.back();
    spare += gains.back();
  }
  if (spare < 0 || (how == "eq" && (wanted - value) % stride != 0)) return false;
  // A core can spare only its last adds.
  std::vector<Clock::Weighted> dispensable;
  for (const auto [add, gain] : llvm::reverse(llvm::zip(adds, gains))) {
    int64_t& spared = senders[add->touch.epoch.core].spared;
    if (spared > spare) continue;
    spared += gain;
    if (spared > spare) {
      learnt.Join(add->clock);
    } else {
      dispensable.push_back({&add->clock, gain});
    }
  }
  // One that stands in for another may know as much.
  if (senders.size() > 1 && !dispensable.empty()) learnt.JoinDespite(dispensable, spare);
  return true;
}

// A set is ordered against all other notifies but equal sets, or a race has been reported. So of
// the stretches between sets, the first in which the comparison can hold tells the least.
bool SignalLog::Learn(StringRef how, int32_t wanted, Knows knows, Clock& learnt) const {
  auto entry = FirstUnknown(knows);
  int64_t value = entry == entries_.begin() ? start_ : std::prev(entry)->after;
  while (entry != entries_.end()) {
    SmallVector<const Entry*> adds;
    int signs = 0;
    for (; entry != entries_.end() && !entry->sets(); ++entry) {
      if (knows(entry->touch.epoch)) {
        value += entry->operand;
      } else {
        adds.push_back(&*entry);
        signs |= entry->operand < 0 ? 1 : 2;
      }
    }
    if (Compare(how, static_cast<int32_t>(value), wanted)) return false;
    if (JoinSufficient(adds, static_cast<int32_t>(value), how, wanted, learnt)) return signs == 3;
    if (entry == entries_.end()) break;
    value = entry->operand;
    std::vector<Clock::Weighted> equal;
    for (; entry != entries_.end() && entry->sets() && entry->operand == value; ++entry)
      equal.push_back({&entry->clock, 1});
    if (!Compare(how, value, wanted)) continue;
    learnt.JoinDespite(equal, std::ssize(equal) - 1);
    return false;
  }
  return false;
}

void SignalLog::Acquire(StringRef how, int32_t wanted, const Clock& known, Clock& learnt) const {
  if (settled_) learnt.Join(*settled_);
  const auto knows = [&](const Epoch& epoch) {
    return known.Covers(epoch) || learnt.Covers(epoch);
  };
  for (Clock before = learnt; Learn(how, wanted, knows, learnt) && !before.Behind(learnt).empty();)
    before = learnt;
}

}  // namespace tileweave::pto
