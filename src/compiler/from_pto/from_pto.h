// From a kernel of `pto` to one of the tile dialect, which has no pipes, and so needs no sync.
#pragma once

#include <map>

#include "compiler/ir/ops.h"

namespace tileweave::pto {

struct LiftOptions {
  struct Argument {
    // Such as "block_idx", if it is each core's own.
    StringRef identity;
    // The value of a scalar, if that is known.
    mlir::TypedAttr constant;
    // The argument whose memory a pointer or a view has.
    size_t owner;
  };
  SmallVector<Argument> arguments;
  // They run one after the other.
  int vector_cores = 1;
};

struct Lifted {
  // Its function takes the memories and the scalars that the options have left open. Each memory
  // is followed by its size in bytes, and an access outside it fails the launch.
  mlir::OwningOpRef<ModuleOp> module;
  // By position: of the first view that starts at a pointer, if it is constant.
  std::map<size_t, SmallVector<int64_t>> shapes;
};

// For a function whose tiles have addresses. Refuses an op that the tile dialect cannot express.
Lifted LiftToTiles(func::FuncOp function, const LiftOptions& options);

}  // namespace tileweave::pto
