// Finds tiles that nothing has written, in a run without arrays. No bytes are held then, so only
// the first element of each tile is followed, through the ops that make it from those of their
// inputs.
#pragma once

#include "compiler/ir/instruction.h"
#include "compiler/sim/values.h"

namespace tileweave::pto {

struct Machine;

class BlankTiles {
 public:
  // Gives null for a value that is no tile.
  using Handles = llvm::function_ref<const TileHandle*(Value)>;

  bool empty() const { return blanks_.empty(); }
  // Before an op of the kernel's own function runs. Reports a store of such a tile.
  void Follow(Machine& machine, const Instruction& op, Handles handles);

 private:
  uint8_t TagOf(Machine& machine, const Instruction& op, Value handle, const TileHandle& tile);

  // By address: the op that wrote an undefined value there, and its tag.
  std::map<std::pair<const Memory*, int64_t>, std::pair<Operation*, uint8_t>> blanks_;
};

}  // namespace tileweave::pto
