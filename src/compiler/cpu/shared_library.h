#pragma once

#include <string>

namespace tileweave::cpu {

// Links one object file, with LLD. So a machine that runs kernels needs no C compiler.
void LinkSharedLibrary(const std::string& object_path, const std::string& library_path);

}  // namespace tileweave::cpu
