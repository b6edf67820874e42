// From the tile dialect to upstream's: linalg on memrefs, with arith, math, scf and cf.
#pragma once

#include "compiler/support/support.h"

namespace tileweave::to_linalg {

// In place, for the ops that a kernel of `pto` becomes. A memory is then a memref of one dimension.
// A kernel that asks for its block takes two more arguments: the block's number, and their count.
void LowerToLinalg(mlir::ModuleOp top);

}  // namespace tileweave::to_linalg
