#pragma once

#include <deque>

#include "compiler/ir/support.h"
#include "compiler/sim/shadow.h"

namespace tileweave::pto {

bool Compare(StringRef how, double a, double b);
StringRef Opposite(StringRef how);

// The notifies that one signal has had. A waiter learns only from those without which it could not
// have gone on: that others happened to come first orders nothing.
class SignalLog {
 public:
  int32_t value() const { return entries_.empty() ? start_ : entries_.back().after; }
  Operation* last_op() const { return entries_.empty() ? nullptr : entries_.back().touch.op; }

  // The most that any wait has asked for.
  int32_t awaited = 0;

  // Starts afresh if something else has changed the signal.
  void Observe(int32_t stored);
  // An atomic touch adds its operand, and a write sets it.
  void Notify(const Touch& touch, int32_t operand, const Clock& clock);
  // An earlier notify that `known` does not cover, and that would leave another value if it came
  // after this one; or null.
  const Touch* Rival(const Touch& touch, int32_t operand, const Clock& known) const;
  // For a comparison that holds. False if it has always held.
  bool Acquire(StringRef how, int32_t wanted, Clock& clock) const;

  // By core: its last wait that has ended, and what all its waits have learnt.
  struct Passed {
    Operation* op;
    Clock learnt;
  };
  std::map<int, Passed> passed;

 private:
  struct Entry {
    Touch touch;
    // 0 unless it added a positive amount.
    int32_t added;
    int32_t after;
    Clock clock;
  };

  int32_t start_ = 0;
  std::deque<Entry> entries_;
  // How many at their end have added a positive amount, and the cores that those came from.
  size_t rising_ = 0;
  llvm::SmallDenseSet<int> senders_;
  std::optional<Touch> last_set_;
  // Those that have been dropped from `entries_`.
  std::optional<Clock> settled_;
};

}  // namespace tileweave::pto
