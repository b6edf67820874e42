// A folder that builds and runs a kernel, and compares its outputs with the simulator's.
#pragma once

#include <filesystem>

#include "compiler/sim/simulate.h"

namespace tileweave::pto {

// The arguments of a launch, and what it makes of them.
struct Sample {
  // A pointer with memory of its own.
  struct Buffer {
    int64_t bytes;
    // For each rank: what its input repeats; and its output, from the first changed element to the
    // last.
    std::vector<std::string> patterns, changed = {};
    std::vector<int64_t> first_changed = {};
  };
  // Without arrays.
  SimOptions options;
  Probe probe;
  std::map<size_t, Buffer> buffers;
};

// Makes up what is not given. Null after the simulator's findings.
std::optional<Sample> TakeSample(ModuleOp top, const SimOptions& options);

// The folder appears whole or not at all. It changes the linkage of the module's functions.
void WriteTestcase(ModuleOp top, const Sample& sample, const std::filesystem::path& folder,
                   StringRef run_mode);

}  // namespace tileweave::pto
