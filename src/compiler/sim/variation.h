// Other made-up numbers, for the ops that a run without arrays has not reached.
#pragma once

#include "compiler/ir/support.h"

namespace tileweave::pto {

// The integer at an offset of a memory, or of the arguments, in a run after the first. Each core
// gets the same.
int64_t VariedInteger(int variation, StringRef memory, int64_t offset);

class Coverage {
 public:
  void Note(Operation* op, int64_t runs) { most_runs_[op] = std::max(most_runs_[op], runs); }
  // Whether each instruction has run, and in a loop so often that buffers have come round.
  bool IsComplete(ArrayRef<Operation*> ops) const;

 private:
  DenseMap<Operation*, int64_t> most_runs_;
};

}  // namespace tileweave::pto
