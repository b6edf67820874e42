// Takes a launch of the simulator's to the tile dialect.
#pragma once

#include "compiler/from_pto/from_pto.h"
#include "compiler/sim/launch.h"

namespace tileweave::pto {

// The file's one kernel, or that which `options.kernel` names.
Launch OnlyLaunch(const Machine& machine);

// With `scalars`, which has a value for each argument, it takes only memories and their sizes.
Lifted Lift(const Machine& machine, const Launch& launch, const ArrayRef<Datum>* scalars = nullptr);

}  // namespace tileweave::pto
