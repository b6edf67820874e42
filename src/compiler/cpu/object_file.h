#pragma once

#include <string>

#include "compiler/support/support.h"

namespace tileweave::cpu {

enum class Stage { kVectors, kLlvm, kObject };

// Compiles a kernel of the tile dialect to an object file that exports a KernelImage, or to the
// text of an earlier stage. `cpu` is one of LLVM's names, or empty for this machine's.
std::string EmitNative(mlir::ModuleOp top, const std::string& cpu, Stage stage);

}  // namespace tileweave::cpu
