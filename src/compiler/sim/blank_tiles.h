// Finds tiles that nothing has written, in a run without arrays. No bytes are held then, so the
// unwritten elements are followed through the ops that make each of theirs from known ones of their
// inputs. Outside vec, only a tile's first element is.
#pragma once

#include "compiler/ir/instruction.h"
#include "compiler/sim/values.h"

namespace tileweave::pto {

struct Machine;

class BlankTiles {
 public:
  using Handles = llvm::function_ref<const Datum&(Value)>;

  bool empty() const { return blanks_.empty(); }
  // Before an op of the kernel's own function runs. Reports a store of such a tile.
  void Follow(Machine& machine, const Instruction& op, Handles handles);

 private:
  // Row by row; empty if all are defined.
  std::vector<uint8_t> TagsOf(Machine& machine, const Instruction& op, Value handle,
                              const TileHandle& tile, const Grid& grid);
  void Record(Operation* writer, const Grid& grid, ArrayRef<uint8_t> tags);

  // By address: the op that wrote an undefined value there, and its tag.
  std::map<std::pair<const Memory*, int64_t>, std::pair<Operation*, uint8_t>> blanks_;
};

}  // namespace tileweave::pto
