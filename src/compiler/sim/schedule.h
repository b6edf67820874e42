// The order in which the cores run.
#pragma once

#include "compiler/sim/machine.h"

namespace tileweave::pto {

// Runs until all cores have returned, or reports a deadlock.
void RunToEnd(Machine& machine);

// The cores whose slowness might show a race that this run has hidden.
SmallVector<int> CoresToSlow(const Machine& machine);

}  // namespace tileweave::pto
