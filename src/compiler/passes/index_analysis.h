// What is known of integers that depend on loop counters.
#pragma once

#include <optional>
#include <unordered_map>

#include "compiler/ir/ops.h"

namespace tileweave::pto {

// constant + Σ factor · value, with the terms in a fixed order.
struct Affine {
  int64_t constant = 0;
  SmallVector<std::pair<Value, int64_t>, 2> terms;
};

// Iteration k of `loop` has values[k % size]. Without a loop there is one value.
struct Periodic {
  scf::ForOp loop;
  SmallVector<int64_t, 4> values;
};

// A comparison that changes only near one end of `loop`. The trip that is k from that end has
// values[k], and all further ones have the last.
struct Settling {
  scf::ForOp loop;
  bool from_end;
  SmallVector<std::optional<int64_t>, 4> values;
};

class IndexAnalysis {
 public:
  // The slots of a multi-tile.
  static constexpr int64_t kMaxPeriod = 16;

  const Affine& AffineOf(Value value);
  std::optional<Periodic> PeriodicOf(Value value);
  std::optional<Settling> SettlingOf(Value condition);
  // Each that it may have, if they are few; otherwise none. Negative ones may be left out.
  SmallVector<int64_t, 4> ValuesOf(Value value);

 private:
  // start + k · step in iteration k of `loop`, and never negative.
  struct Counter {
    scf::ForOp loop;
    int64_t start, step;
  };

  // factor · (counter − bound) + constant, for one of the bounds of `loop`.
  struct Offset {
    scf::ForOp loop;
    int64_t factor, constant;
  };

  Affine Expand(Value value);
  std::optional<Offset> OffsetOf(const Affine& affine, bool from_end);
  bool IsNonNegative(Value value, int depth = 8);
  std::optional<Counter> CounterOf(Value value, int depth = 4);
  std::optional<Periodic> FindPeriod(Value value);
  std::optional<Periodic> CarriedPeriod(BlockArgument argument);

  std::unordered_map<const void*, Affine> affine_;
  DenseMap<Value, std::optional<Periodic>> periodic_;
  int depth_ = 0;
};

}  // namespace tileweave::pto
