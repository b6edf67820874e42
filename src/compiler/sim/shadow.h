// The latest accesses to each range of a memory. Its size depends on the memory's, not on time.
#pragma once

#include <map>

#include "compiler/ir/support.h"
#include "compiler/sim/clock.h"

namespace tileweave::pto {

struct ByteRun {
  int64_t begin, end;
  bool operator==(const ByteRun&) const = default;
};

// Two reads do not conflict, nor do two atomic updates. Polling a signal conflicts only with a
// write.
enum class Touching : uint8_t { kRead, kWrite, kAtomic, kPoll };

struct Touch {
  Operation* op = nullptr;
  Epoch epoch;
  Touching how = Touching::kRead;
  // A write that leaves rubbish in the place of what the program may still need.
  bool spoils = false;
  // The pipe on which it starts, if that is not the op's.
  Pipe pipe = Pipe::kAll;
  // A read of a whole cache line, which is then written back. Only other cores are in its way.
  bool fills_line = false;
  // From the first byte of the whole access to its last.
  ByteRun span = {0, 0};
  // How many of those it touches.
  int64_t bytes = 0;
};

class Shadow {
 public:
  using Conflicts = llvm::function_ref<void(const Touch&, ByteRun)>;

  // Records `touch`, and calls `conflict` for each earlier one that `known` does not cover, or
  // that has spoilt what it reads.
  void Record(std::vector<ByteRun> runs, const Touch& touch, const Clock& known,
              Conflicts conflict);
  // The op that last changed a byte; may be null.
  Operation* WriterOf(int64_t byte) const;
  bool HasWritten(ByteRun run) const;
  // The end of all that has been written.
  int64_t End() const { return segments_.empty() ? 0 : segments_.rbegin()->second.end; }

 private:
  struct Segment {
    int64_t end;
    Touch write;
    // Reads and atomic updates since then: the latest of each lane.
    SmallVector<Touch, 1> shared;
  };
  using Segments = std::map<int64_t, Segment>;

  // The first segment that begins at `byte` or later, once none straddles it. `next` is the first
  // so far.
  Segments::iterator SplitAt(int64_t byte, Segments::iterator next);

  void RecordRun(ByteRun run, const Touch& touch, const Clock& known, Conflicts conflict);

  Segments segments_;
  // While there have been only reads, they wait here, by their first byte, and one replaces an
  // earlier one of its lane and its bytes. Most inputs are never written, and never need segments.
  struct Read {
    Touch touch;
    std::vector<ByteRun> runs;
  };
  std::multimap<int64_t, Read> reads_;
};

}  // namespace tileweave::pto
