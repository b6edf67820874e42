#pragma once

#include "compiler/ir/instruction.h"
#include "compiler/ir/program.h"

namespace tileweave::pto {

// It can be computed for any run of its elements, from the same elements of its inputs or from the
// row or the column that it spreads out.
bool IsMap(const Instruction& op);
// A load, a move or a transposition that changes nothing but where the elements lie.
bool IsPlainCopy(const Instruction& op);
// A view in this rank's memory, whose rows have no gaps.
bool IsDense(const Instruction& transfer);

struct Fusion {
  // The ops that need not run where they stand. The readers of such a copy read its source instead,
  // and the one reader of such a map computes it within its own loop. Their tiles need no memory.
  DenseSet<Operation*> fused;
  // Maps that are computed, and stored for their other readers, by the reduction that follows them.
  DenseSet<Operation*> postponed;
};

Fusion FindFusion(func::FuncOp function);

}  // namespace tileweave::pto
