// The order in which the cores run.
#pragma once

#include "compiler/sim/machine.h"

namespace tileweave::pto {

// Runs until all cores have returned, or reports a deadlock. The core with the index `patient`, if
// any, passes its signals only when no other can.
void RunToEnd(Machine& machine, int patient);

// At most `count` cores that may learn less from their signals if they are patient.
SmallVector<int> HastyCores(const Machine& machine, size_t count);

}  // namespace tileweave::pto
