#pragma once

#include "compiler/ir/footprint.h"

namespace tileweave::pto {

struct LaterRead {
  Operation* op;
  Value handle;
};

// An op of the same function that may read some of `bytes` as they are after `op`. One that writes
// a tile is taken to write all of it.
std::optional<LaterRead> FindLaterRead(Operation* op, ArrayRef<Footprint> bytes, Arch arch);

}  // namespace tileweave::pto
