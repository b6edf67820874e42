#pragma once

#include <algorithm>
#include <cstdint>

#include "base/buffer.h"
#include "compute/gemm.h"
#include "compute/kernels/microkernel.h"

// What the loop nests around the microkernels share.
namespace tileweave::internal {

// One for each thread.
struct Scratch {
  Buffer a;
  Buffer c;
  Buffer strip;
  Buffer widened;
  Buffer scales;
  Buffer reordered;
};

// Calls visit(run, offset) for each run of the source's `rows`, `offset` being its position in
// them.
template <typename Visit>
void ForEachRunOf(const Source& source, Range rows, const Visit& visit) {
  for (int64_t done = 0; done < rows.size;) {
    const Activations run = source.Rows({rows.begin + done, rows.size - done});
    visit(run, done);
    done += run.rows();
  }
}

// Copies columns `depth` of the source's `rows` to `to`, and zeroes the rest of each row of `to`.
void PackRows(const Source& source, Range rows, Range depth, const MatrixView& to);

// A tile's rows as micro tiles of at most `most` rows, all with about the same number.
class MicroRows {
 public:
  MicroRows(int64_t rows, int64_t most)
      : count_(CeilDiv(rows, most)), short_rows_(rows / count_), taller_(rows % count_) {}

  int64_t count() const { return count_; }
  Range operator[](int64_t index) const {
    return {index * short_rows_ + std::min(index, taller_),
            short_rows_ + (index < taller_ ? 1 : 0)};
  }

 private:
  int64_t count_;
  int64_t short_rows_;
  int64_t taller_;
};

struct TileJob {
  const Block& tile;
  const Source& source;
  Sink& sink;
  Scratch& scratch;
  MicroRows micro_rows;

  // Hands on the finished sums of some of the tile's rows, in a panel that is so wide.
  void Store(Range rows, int64_t col, const float* sums, int64_t width) const {
    sink.Store(tile.rows.begin + rows.begin, col,
               {sums, DType::kFp32, rows.size, std::min(width, tile.cols.end() - col), width, 1});
  }
};

// False if the kernel does not suit the values after all, in which case nothing has been stored.
bool RunTile(const TileJob& job, const PanelKernel& kernel);
bool RunTile(const TileJob& job, const ExactKernel& kernel);
bool RunTile(const TileJob& job, const IntegerKernel& kernel);

}  // namespace tileweave::internal
