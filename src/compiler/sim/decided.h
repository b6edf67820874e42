// A run without arrays makes up memory and scalars, which may be to blame for a fault. This tells
// the faults that constants and given numbers decide. It is asked only once one has happened.
#pragma once

#include "compiler/sim/machine.h"

namespace tileweave::pto {

// Whether nothing made up goes into `causes`, nor into a condition around `op` that could keep them
// in range. `calls` lead to `op`, the outermost first.
bool DependsOnlyOnGiven(const Machine& machine, ArrayRef<func::CallOp> calls, Operation* op,
                        ValueRange causes);

// `values`, and what decides whether and how often `op` runs within its function.
SmallVector<Value> ControlAround(Operation* op, ValueRange values);

// The operands that decide how far `op` reaches along one dimension of a view.
SmallVector<Value> CausesOfReach(Operation* op, Value view, size_t dimension, bool only_start);

}  // namespace tileweave::pto
