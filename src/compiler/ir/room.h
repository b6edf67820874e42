// A module may ask for more room than a chip has, so that a CPU's tiles can be simulated.
#pragma once

#include "compiler/ir/program.h"

namespace tileweave::pto {

constexpr StringRef kRoomyAttr = "tileweave.roomy";

inline bool IsRoomy(Operation* op) { return op->getParentOfType<ModuleOp>()->hasAttr(kRoomyAttr); }

// The bytes of a space that has `usual` of them on the chip. `op` may be null.
inline int64_t RoomAround(Operation* op, int64_t usual) {
  const bool roomy = op != nullptr && IsRoomy(op);
  return roomy ? int64_t{1} << 30 : usual;
}

}  // namespace tileweave::pto
