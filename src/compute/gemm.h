#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "base/activations.h"
#include "base/arithmetic.h"
#include "compute/weight.h"
#include "tileweave/executor.h"
#include "tileweave/matrix.h"

// The one GEMM driver. An operator is a schedule, a source and a sink; the driver owns the loop
// over K, packing, cache blocking and threads.
//
// For each block of the schedule, the calling thread runs Source::Acquire and Sink::Open, which
// may wait. Then all threads compute it, using Source::Rows and Sink::Store, which must not wait.
// Then the calling thread runs Sink::Commit. So only the calling thread ever communicates.
namespace tileweave::internal {

// Some rows of A times some columns of a weight, over all of K.
struct Block {
  // What a row's number stands for is between the schedule, the source and the sink.
  Range rows;
  // Begins at a multiple of kMaxPanelCols.
  Range cols;
  const Weight* weight = nullptr;
};

class Schedule {
 public:
  virtual ~Schedule() = default;
  virtual std::optional<Block> Next() = 0;
};

class Source {
 public:
  virtual ~Source() = default;

  // Returns once the block's rows can be read. Those of earlier blocks are no longer needed.
  virtual void Acquire(const Block& /*block*/) {}

  // The first of `rows`, and as many of the following ones as lie at one stride from it. All
  // rows have the same format.
  virtual Activations Rows(Range rows) const = 0;
};

class Sink {
 public:
  virtual ~Sink() = default;

  // Returns once the block can be stored.
  virtual void Open(const Block& /*block*/) {}

  // Takes finished FP32 sums, still in L1, whose first element is (row, col). The tiles of a
  // block are disjoint, and arrive in any order.
  virtual void Store(int64_t row, int64_t col, const ConstMatrixView& sums) = 0;

  // Every tile of the block has been stored.
  virtual void Commit(const Block& /*block*/) {}
};

struct BlockAndSink {
  Block block;
  Sink* sink;
};

// The middle step alone, for blocks that are all ready. A thread that has no more to do in one goes
// on to the next, without waiting for the others.
void ComputeBlocks(std::span<const BlockAndSink> blocks, const Source& source, Executor* executor);

// A null executor means the calling thread alone.
void RunGemm(Schedule& schedule, Source& source, Sink& sink, Executor* executor);

}  // namespace tileweave::internal
