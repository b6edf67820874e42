#pragma once

#include <filesystem>
#include <vector>

#include "cli/workload.h"

namespace tileweave::cli {

// Reads a table with columns M, K and N. docs/cli.md lists the forms that it takes. An error names
// the line and the value.
std::vector<Shape> ReadShapes(const std::filesystem::path& path);

}  // namespace tileweave::cli
