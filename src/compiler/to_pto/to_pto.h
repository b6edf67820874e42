// Lowers a kernel of the tile dialect to the pto dialect.
#pragma once

#include "compiler/ir/machine.h"
#include "compiler/support/support.h"

namespace tileweave::to_pto {

using namespace support;

struct Target {
  pto::Arch arch = pto::Arch::kA3;
  // For simulating what a CPU runs: one core, with doubles, and with room for any tile.
  bool roomy = false;
};

// The arguments that the kernel gains. In order, it takes its tensors and numbers, the derived
// numbers, its symmetric tensors and signals, the context if it is collective, and the workspaces.
struct Additions {
  // Each with the Python by which its host computes it, in double.
  std::vector<std::pair<std::string, std::string>> derived;
  // Each with the bytes of global memory that it needs for each block.
  std::vector<std::pair<std::string, int64_t>> workspaces;
};

Additions LowerToPto(ModuleOp top, Target target);

}  // namespace tileweave::to_pto
