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

  // Something other than a notify has written the signal.
  void Restart(int32_t stored);
  // An atomic touch adds its operand, and a write sets it.
  void Notify(const Touch& touch, int32_t operand, const Clock& clock);
  // An earlier notify that `known` does not cover, and that would leave another value if it came
  // after this one; or null.
  const Touch* Rival(const Touch& touch, int32_t operand, const Clock& known) const;
  // Joins to `learnt` what a core learns from seeing the comparison hold. That is nothing if it
  // holds after the notifies that are `known`, for the core may have seen no others.
  void Acquire(StringRef how, int32_t wanted, const Clock& known, Clock& learnt) const;

  // Whether notifies have been dropped that are not known. Acquire() counts them all as learnt.
  bool HasForgotten(const Clock& known) const {
    return settled_ && !known.Behind(*settled_).empty();
  }

  // By core: its last wait that has ended, and what all its waits have learnt.
  struct Passed {
    Touch wait;
    StringRef how;
    int32_t wanted, seen;
    Clock learnt;
  };
  std::map<int, Passed> passed;

 private:
  struct Entry {
    Touch touch;
    int32_t operand, after;
    Clock clock;

    bool sets() const { return touch.how == Touching::kWrite; }
  };
  using Entries = std::deque<Entry>::const_iterator;
  using Knows = llvm::function_ref<bool(const Epoch&)>;

  // The first that is not known, and that no known set has overwritten.
  Entries FirstUnknown(Knows knows) const;
  // Joins to `learnt` what any of `adds` tell that lead from `value` to where the comparison holds.
  // False if none do.
  static bool JoinSufficient(ArrayRef<const Entry*> adds, int64_t value, StringRef how,
                             int64_t wanted, Clock& learnt);
  // True if it has learnt of adds, and others that go the other way may be among them.
  bool Learn(StringRef how, int32_t wanted, Knows knows, Clock& learnt) const;

  int32_t start_ = 0;
  std::deque<Entry> entries_;
  // By core: its last notify.
  llvm::SmallDenseMap<int, Epoch> latest_;
  // Those that no other set is ordered after, with their values.
  SmallVector<std::pair<Touch, int32_t>, 1> last_sets_;
  // Those that have been dropped from `entries_`.
  std::optional<Clock> settled_;
};

}  // namespace tileweave::pto
