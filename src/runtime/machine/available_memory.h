#pragma once

#include <cstddef>
#include <filesystem>

namespace tileweave::internal {

// How many more bytes this process can use without swapping or meeting a cgroup's limit. Past such
// a limit the kernel kills rather than refuses, so it has to be asked beforehand. `root` is where
// proc and sys are found.
size_t AvailableMemory(const std::filesystem::path& root = "/");

}  // namespace tileweave::internal
