#pragma once

#include <string>

#include "compiler/ir/support.h"

namespace tileweave::pto {

// Compiles the module's one function to an object file, or to LLVM's text, that exports a
// KernelImage. `cpu` is one of LLVM's names, or empty for this machine's.
std::string EmitNative(ModuleOp top, const std::string& cpu, bool as_text);

}  // namespace tileweave::pto
