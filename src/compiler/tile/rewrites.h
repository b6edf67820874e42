// Changes to a kernel that back ends share.
#pragma once

#include "compiler/tile/dialect.h"

namespace tileweave::tile {

// Erases the ops that have no effect, and whose results nothing uses.
void RemoveDeadOps(Operation* function);

// Gives all scalars of one type another. Casts that are left with nothing to do go.
void Retype(Operation* function, Type from, Type to);

// Once their lowering stands beside them: erases the ops of this dialect, and takes the tiles out
// of loops and branches.
void EraseTileOps(Operation* function);

// Rewrites the functions in the bodies of maps. What is left of math are exp, log, sqrt, absf,
// floor, ceil and roundeven. With `narrow`, nothing needs more than 32 bits or divides integers.
void ExpandMath(FuncOp function, bool narrow);

}  // namespace tileweave::tile
