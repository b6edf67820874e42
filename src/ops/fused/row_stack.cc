#include "ops/fused/row_stack.h"

#include <algorithm>

namespace tileweave::internal {
namespace {

// From about this many rows on, reading the weight from DRAM is hidden behind the arithmetic.
constexpr int64_t kGroupRows = 256;

}  // namespace

void RowStack::Reset(int members, int first, FunctionRef<int64_t(int)> height) {
  first_ = first;
  starts_.resize(members + 1);
  for (int i = 0; i < members; ++i) starts_[i + 1] = starts_[i] + height((first + i) % members);
  group_begin_ = 0;
  group_end_ = 0;
}

bool RowStack::NextGroup() {
  if (group_end_ == members()) return false;
  group_begin_ = group_end_++;
  while (group_end_ < members() && group_rows().size < kGroupRows) ++group_end_;
  // A short remainder is not worth another pass over the weight.
  if (starts_.back() - starts_[group_end_] < kGroupRows / 2) group_end_ = members();
  return true;
}

Range RowStack::group_rows() const {
  return {starts_[group_begin_], starts_[group_end_] - starts_[group_begin_]};
}

void RowStack::ForEachInGroup(FunctionRef<void(int)> visit) const {
  for (int i = group_begin_; i < group_end_; ++i) visit((first_ + i) % members());
}

RowStack::Run RowStack::Locate(Range rows) const {
  const auto next = std::ranges::upper_bound(starts_, rows.begin);
  const auto position = static_cast<int>(next - starts_.begin()) - 1;
  return {(first_ + position) % members(),
          {rows.begin - starts_[position], std::min(rows.size, *next - rows.begin)}};
}

void RowStack::ForEachRun(Range rows, FunctionRef<void(const Run&, int64_t)> visit) const {
  for (int64_t done = 0; done < rows.size;) {
    const Run run = Locate({rows.begin + done, rows.size - done});
    visit(run, done);
    done += run.rows.size;
  }
}

}  // namespace tileweave::internal
