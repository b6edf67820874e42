#pragma once

#include <filesystem>

namespace tileweave::cpu {

// Links one object file, with LLD. So a machine that runs kernels needs no C compiler.
// LLD resets all of LLVM's command-line options.
void LinkSharedLibrary(const std::filesystem::path& object_path,
                       const std::filesystem::path& library_path);

}  // namespace tileweave::cpu
