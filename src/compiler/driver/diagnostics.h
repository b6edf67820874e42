#pragma once

#include "compiler/ir/support.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/SourceMgr.h"

namespace tileweave::pto {

// Takes a context's diagnostics. Each is printed as `FILE:LINE:COL: error: ...`, or kept for JSON.
class Diagnostics {
 public:
  // Only lines of the file in `sources` are quoted: locations may name any other.
  Diagnostics(MLIRContext& context, const llvm::SourceMgr& sources, std::string file, bool json);

  llvm::json::Array TakeJson() { return std::move(kept_); }

 private:
  void Report(const mlir::Diagnostic& diagnostic);
  void Quote(mlir::FileLineColLoc position) const;

  const llvm::SourceMgr& sources_;
  std::string file_;
  bool json_;
  llvm::json::Array kept_;
  mlir::ScopedDiagnosticHandler handler_;
};

}  // namespace tileweave::pto
