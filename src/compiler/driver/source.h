#pragma once

#include "compiler/ir/support.h"
#include "llvm/Support/SourceMgr.h"

namespace tileweave::pto {

// Reads text or MLIR bytecode from a file, or from standard input if `path` is "-". The module is
// not verified. Its locations hold the names of its values, and positions in the text, which is
// added to `sources`. Returns null after a diagnostic; throws Error if the file cannot be read.
mlir::OwningOpRef<ModuleOp> ReadSource(const std::string& path, MLIRContext& context,
                                       llvm::SourceMgr& sources);

// What diagnostics call the file.
inline std::string SourceLabel(const std::string& path) { return path == "-" ? "<stdin>" : path; }

}  // namespace tileweave::pto
