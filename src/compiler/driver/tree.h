// A module as nested JSON, for tileweave.ir. It is no stored format.
#pragma once

#include "compiler/ir/support.h"
#include "llvm/Support/JSON.h"

namespace tileweave::pto {

// Values are numbered in the order of their definitions. Each region has at most one block.
llvm::json::Value TreeOf(ModuleOp top);

}  // namespace tileweave::pto
