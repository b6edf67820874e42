// Rewrites, within the tile dialect, what an NPU does not have.
#pragma once

#include "compiler/to_pto/instructions.h"

namespace tileweave::to_pto {

// A product of windows becomes a loop over products of tiles.
void CutProducts(FuncOp function, bool roomy);

// Doubles become floats. Where that would lose too much, the host computes the number, which
// becomes a further argument.
void RemoveDoubles(FuncOp function, Additions& additions);

}  // namespace tileweave::to_pto
