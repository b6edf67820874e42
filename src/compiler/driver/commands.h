// Each takes the arguments after its name, and returns the exit status.
#pragma once

#include <string>
#include <string_view>

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

namespace tileweave::pto {

int CompileCommand(llvm::ArrayRef<const char*> arguments, llvm::StringRef name = "compile");
// `compile`, for scripts that call PTOAS. It takes more flags, and wrong usage has the status 1.
int PtoasCommand(llvm::ArrayRef<const char*> arguments);
int SimCommand(llvm::ArrayRef<const char*> arguments);
// It is part of tileweave-codegen.
int NativeCommand(llvm::ArrayRef<const char*> arguments);
// Only tileweave.lang runs this one, so its flags may change.
int LowerCommand(llvm::ArrayRef<const char*> arguments);

// Replaces a file whole, or writes to standard output if `path` is "-", or to a device.
void WriteOutput(const std::string& path, std::string_view content);

}  // namespace tileweave::pto
