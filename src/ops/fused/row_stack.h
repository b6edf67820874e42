#pragma once

#include <cstdint>
#include <vector>

#include "base/arithmetic.h"
#include "base/function_ref.h"

namespace tileweave::internal {

// A round's rows from (or for) every member, numbered as one stack for the GEMM driver, and cut
// into groups of whole members. A group is one block. Short shards share a group, so that the
// weight is read once for all of them; a tall one has its own, so that work on it need not wait
// for the others.
class RowStack {
 public:
  // Consecutive rows of one member, counted from its first row in the round.
  struct Run {
    int member;
    Range rows;
  };

  // Starts a round. Members are stacked in cyclic order from `first`.
  void Reset(int members, int first, FunctionRef<int64_t(int)> height);
  int64_t rows() const { return starts_.back(); }

  // Moves to the next group. False if there is none, as before the first Reset.
  bool NextGroup();

  Range group_rows() const;
  void ForEachInGroup(FunctionRef<void(int member)> visit) const;

  // The first run of the stack's `rows`.
  Run Locate(Range rows) const;

  // Calls visit(run, offset) for each run, `offset` being its position within `rows`.
  void ForEachRun(Range rows, FunctionRef<void(const Run&, int64_t)> visit) const;

 private:
  int members() const { return static_cast<int>(starts_.size()) - 1; }

  int first_ = 0;
  std::vector<int64_t> starts_ = {0};  // By position, with the total last.
  int group_begin_ = 0;
  int group_end_ = 0;
};

}  // namespace tileweave::internal
