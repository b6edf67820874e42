// What is checked once all cores have returned.
#pragma once

#include "compiler/sim/machine.h"

namespace tileweave::pto {

// Reports flags and FIFO slots that are left over, and undefined values in the outputs.
void CheckLeftovers(Machine& machine);

// Names signals that end above all that was waited for. That is no fault in itself, since a later
// kernel may wait.
void RemarkOnSignals(const Machine& machine, std::vector<std::string>& remarks);

}  // namespace tileweave::pto
