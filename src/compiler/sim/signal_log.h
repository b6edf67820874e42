#pragma once

#include <deque>

#include "compiler/ir/support.h"
#include "compiler/sim/clock.h"

namespace tileweave::pto {

bool Compare(StringRef how, double a, double b);

// The notifies that one signal has had. A waiter learns only from those without which it could not
// have gone on: that others happened to come first orders nothing.
class SignalLog {
 public:
  int32_t value() const { return entries_.empty() ? start_ : entries_.back().after; }
  Operation* last_op() const { return entries_.empty() ? nullptr : entries_.back().op; }

  // Starts afresh if something else has changed the signal.
  void Observe(int32_t stored);
  void Notify(Operation* op, int core, bool adds, int32_t operand, const Clock& clock);
  // For a comparison that holds.
  void Acquire(StringRef how, int32_t wanted, Clock& clock) const;

 private:
  struct Entry {
    Operation* op;
    int core;
    // 0 unless it added a positive amount.
    int32_t added;
    int32_t after;
    Clock clock;
  };

  int32_t start_ = 0;
  std::deque<Entry> entries_;
  // Those that have been dropped from `entries_`.
  std::optional<Clock> settled_;
};

}  // namespace tileweave::pto
