// What the ops of the register level compute within registers.
#pragma once

#include "compiler/sim/values.h"
#include "compiler/vpto/record.h"

namespace tileweave::pto {

// An op's operand by its name: a register, or a scalar as one lane of 64 bits or of its float. It
// is null if the op has none.
using LaneOperands = llvm::function_ref<const Register*(StringRef)>;

// The results of an op whose work is within registers; of `plt`, only the mask.
SmallVector<Register, 2> ComputeLanes(const RegisterOp& op, LaneOperands operand,
                                      ArrayRef<const Register*> all);

}  // namespace tileweave::pto
