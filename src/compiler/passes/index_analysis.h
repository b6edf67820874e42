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

class IndexAnalysis {
 public:
  // The slots of a multi-tile.
  static constexpr int64_t kMaxPeriod = 16;

  const Affine& AffineOf(Value value);
  std::optional<Periodic> PeriodicOf(Value value);

 private:
  // start + k · step in iteration k of `loop`, and never negative.
  struct Counter {
    scf::ForOp loop;
    int64_t start, step;
  };

  Affine Expand(Value value);
  bool IsNonNegative(Value value, int depth = 8);
  std::optional<Counter> CounterOf(Value value, int depth = 4);
  std::optional<Periodic> FindPeriod(Value value);
  std::optional<Periodic> CarriedPeriod(BlockArgument argument);

  std::unordered_map<const void*, Affine> affine_;
  DenseMap<Value, std::optional<Periodic>> periodic_;
  int depth_ = 0;
};

}  // namespace tileweave::pto
