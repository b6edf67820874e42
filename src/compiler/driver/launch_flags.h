// The flags that say how a kernel is launched, in the simulator or in a test case.
#pragma once

#include "compiler/driver/pipeline.h"
#include "compiler/sim/simulate.h"

namespace tileweave::pto {

struct LaunchFlags {
  // Without the arguments. Throws UsageError.
  SimOptions Options() const;
  void ReadArguments(SimOptions& options) const;
  bool IsAnyGiven() const { return !inputs.empty() || !ranks.empty() || !blocks.empty() || !kernel.empty() || !steps.empty(); }

  llvm::cl::list<std::string> inputs{"arg", llvm::cl::desc("An argument, by position; {rank} in a name stands for the rank"),
      llvm::cl::value_desc("INDEX=VALUE|FILE.npy|FILE.bin|argN"), llvm::cl::cat(FlagCategory())};
  CommandFlag<std::string> ranks{"ranks", "Devices that run the kernel; 1 by default", "R"};
  CommandFlag<std::string> blocks{"blocks", "Blocks on each device; 1 by default", "B"};
  CommandFlag<std::string> kernel{"kernel", "The function to run, if the file has several kernels", "NAME"};
  CommandFlag<std::string> steps{"max-steps", "Stop after this many ops; 50 million by default", "N"};
};

constexpr StringRef kRankField = "{rank}";
std::string ForRank(StringRef pattern, int rank);
// Of entries such as 2=x.npy. Throws UsageError.
std::map<size_t, std::string> ByPosition(const llvm::cl::list<std::string>& flag);
// Such a file has the elements alone.
inline bool IsRaw(StringRef path) { return path.ends_with_insensitive(".bin"); }

}  // namespace tileweave::pto
