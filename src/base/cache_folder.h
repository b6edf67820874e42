#pragma once

#include <filesystem>

namespace tileweave::internal {

// Where tuned plans and compiled code are kept. It may not exist yet. Empty if the user has no
// home.
std::filesystem::path CacheFolder();

}  // namespace tileweave::internal
