#include "compiler/sim/shadow.h"

namespace tileweave::pto {
namespace {

constexpr size_t kMaxWaitingReads = 1024;

bool SameLane(const Epoch& a, const Epoch& b) { return a.core == b.core && a.lane == b.lane; }

bool Conflict(Touching a, Touching b) {
  return a == Touching::kWrite || b == Touching::kWrite ||
         (a != b && a != Touching::kPoll && b != Touching::kPoll);
}

}  // namespace

Shadow::Segments::iterator Shadow::SplitAt(int64_t byte, Segments::iterator next) {
  if (next == segments_.begin() || std::prev(next)->second.end <= byte) return next;
  Segment& straddling = std::prev(next)->second;
  const auto tail = segments_.emplace_hint(next, byte, straddling);
  straddling.end = byte;
  return tail;
}

void Shadow::Record(std::vector<ByteRun> runs, const Touch& touch, const Clock& known,
                    Conflicts conflict) {
  if (touch.how == Touching::kRead && segments_.empty() && reads_.size() < kMaxWaitingReads) {
    for (auto& [begin, read] : llvm::make_range(reads_.equal_range(touch.span.begin))) {
      if (!SameLane(read.touch.epoch, touch.epoch) || read.runs != runs) continue;
      read.touch = touch;
      return;
    }
    reads_.emplace(touch.span.begin, Read{touch, std::move(runs)});
    return;
  }
  // A lane's later read must replace its earlier one.
  std::vector<Read> waiting;
  for (auto& [begin, read] : std::exchange(reads_, {})) waiting.push_back(std::move(read));
  std::ranges::sort(waiting, {}, [](const Read& read) { return read.touch.epoch.count; });
  for (const Read& read : waiting) {
    for (const ByteRun run : read.runs) RecordRun(run, read.touch, known, conflict);
  }
  for (const ByteRun run : runs) RecordRun(run, touch, known, conflict);
}

void Shadow::RecordRun(ByteRun run, const Touch& touch, const Clock& known, Conflicts conflict) {
  auto at = SplitAt(run.begin, segments_.lower_bound(run.begin)), last = at;
  while (last != segments_.end() && last->first < run.end) ++last;
  if (last != at) last = SplitAt(run.end, last);
  const auto first =
      at == last || at->first > run.begin
          ? segments_.emplace_hint(at, run.begin, Segment{at == last ? run.end : at->first, {}, {}})
          : at;
  for (at = first; at != last; ++at) {
    Segment& segment = at->second;
    const auto next = std::next(at);
    if (const int64_t gap_end = next == last ? run.end : next->first; segment.end < gap_end)
      segments_.emplace_hint(next, segment.end, Segment{gap_end, {}, {}});
    const auto check = [&](const Touch& earlier) {
      const bool same_op =
          SameLane(earlier.epoch, touch.epoch) && earlier.epoch.count == touch.epoch.count;
      if (earlier.op != nullptr && !same_op && !known.Covers(earlier.epoch))
        conflict(earlier, {at->first, segment.end});
    };
    check(segment.write);
    if (segment.write.spoils && touch.how == Touching::kRead)
      conflict(segment.write, {at->first, segment.end});
    Touch* own = nullptr;
    for (Touch& earlier : segment.shared) {
      if (Conflict(earlier.how, touch.how)) check(earlier);
      if (earlier.how == touch.how && SameLane(earlier.epoch, touch.epoch)) own = &earlier;
    }
    if (touch.how != Touching::kWrite)
      *(own != nullptr ? own : &segment.shared.emplace_back()) = touch;
  }
  if (touch.how != Touching::kWrite) return;
  segments_.erase(std::next(first), last);
  first->second = {run.end, touch, {}};
}

bool Shadow::HasWritten(ByteRun run) const {
  auto at = segments_.upper_bound(run.begin);
  if (at == segments_.begin()) return false;
  for (--at; at != segments_.end() && at->first <= run.begin; ++at) {
    if (at->second.end <= run.begin || at->second.write.op == nullptr) return false;
    run.begin = at->second.end;
    if (run.begin >= run.end) return true;
  }
  return false;
}

Operation* Shadow::WriterOf(int64_t byte) const {
  const auto next = segments_.upper_bound(byte);
  if (next == segments_.begin() || std::prev(next)->second.end <= byte) return nullptr;
  const Segment& segment = std::prev(next)->second;
  const auto* update = llvm::find_if(
      segment.shared, [](const Touch& touch) { return touch.how == Touching::kAtomic; });
  return update != segment.shared.end() ? update->op : segment.write.op;
}

}  // namespace tileweave::pto
