// Arithmetic on kLanes elements at once. LLVM splits them over the registers that the CPU has, so
// sums have the same order on all.
#pragma once

#include "compiler/cpu/frame.h"

namespace tileweave::cpu {

// Runs a scalar body on vectors of one length.
Num Apply(Frame& code, Block& body, ArrayRef<Value> inputs, int64_t lanes = kLanes);

// Both are as they are stored. Each code of FP4 has a byte of its own.
Num Convert(Frame& code, Num lanes, Element from, Element to);

// As BF16, of floats that it holds exactly.
Num UpperHalves(Frame& code, Num lanes);
// The value of an E8M0 byte.
Num PowerOf(Frame& code, Num stored);

}  // namespace tileweave::cpu
