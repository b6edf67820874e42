// The flags that say how a kernel is launched, in the simulator or in a test case.
#pragma once

#include "compiler/driver/pipeline.h"
#include "compiler/sim/simulate.h"

namespace tileweave::pto {

struct LaunchFlags {
  // Without the arguments. Throws UsageError.
  SimOptions Options() const;
  void ReadArguments(SimOptions& options) const;
  bool IsAnyGiven() const {
    return !inputs.empty() || !ranks.empty() || !blocks.empty() || !steps.empty();
  }

  llvm::cl::list<std::string> inputs{
      "arg", llvm::cl::desc("An argument, by position; {rank} in a name stands for the rank"),
      llvm::cl::value_desc("INDEX=VALUE|FILE.npy|FILE.bin|argN"), llvm::cl::cat(FlagCategory())};
  CommandFlag<std::string> ranks{"ranks", "Devices that run the kernel; 1 by default", "R"};
  CommandFlag<std::string> blocks{"blocks", "Blocks on each device; 1 by default", "B"};
  CommandFlag<std::string> kernel{"kernel", "The function to run, if the file has several kernels",
                                  "NAME"};
  CommandFlag<std::string> steps{"max-steps", "Stop after this many ops; 50 million by default",
                                 "N"};
};

class OutputFiles {
 public:
  // Throws UsageError.
  void Read(SimOptions& options);
  // Before the run, so that it is not in vain, and that no file replaces another.
  void Check(const std::string& trace, const std::string& input, int ranks) const;
  // With an array for each rank.
  void Write(size_t position, const std::vector<Array>& arrays) const;

 private:
  llvm::cl::list<std::string> flag_{
      "out", llvm::cl::desc("Where to write an argument's memory after the run"),
      llvm::cl::value_desc("INDEX=FILE.npy|FILE.bin"), llvm::cl::cat(FlagCategory())};
  std::map<size_t, std::string> paths_;
};

}  // namespace tileweave::pto
