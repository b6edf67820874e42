// When each of a function's buffers holds something that will be needed.
#pragma once

#include "compiler/ir/machine.h"
#include "compiler/ir/support.h"

namespace tileweave::pto {

struct Buffer {
  // An alloc_tile, alloc_multi_tile or reserve_buffer.
  Operation* op;
  // kUnspecified for MX scales, which have a memory of their own.
  Space space;
  int64_t bytes;
  // The first and last op during which it is live, as positions in Liveness::ops. The arms of a
  // branch have different positions, so they can share memory.
  int first, last;
  // A buffer that dies at `first`, and that the op there could overwrite in place; or -1.
  int heir_of = -1;
  // It is only passed as scratch to ops that, on this target, ignore it.
  bool idle = false;
  // The op takes the two for one, so it must inherit.
  bool must_inherit = false;
  // Of MX scales: the factor by whose address they are found; or -1.
  int scales_of = -1;
  // It lies within these addresses.
  int64_t floor = 0, ceiling = INT64_MAX;
};

struct Liveness {
  Liveness(Operation* function, Arch arch);

  std::vector<Operation*> ops;
  std::vector<Buffer> buffers;
};

}  // namespace tileweave::pto
