// The rules of the format, beyond the structure that MLIR's own verifier checks.
#pragma once

#include "compiler/ir/dialect.h"

namespace tileweave::pto {

// Reports each op that breaks a rule of its module's target. The module has passed MLIR's verifier,
// and has only structured control flow.
LogicalResult Verify(ModuleOp top);

// The parts of Verify, which refuse at the first fault.
void VerifyHandle(Operation* any);
void VerifyStorage(Operation* op, TileType tile);
void VerifyFifos(ModuleOp top);

}  // namespace tileweave::pto
