#pragma once

#include "compiler/passes/core_view.h"

namespace tileweave::pto {

// Follows each access along all paths, until the function's own flags, tokens and barriers have
// told every pipe that it is complete. Null if that would take too long. `leaves_work` is found out
// only `to_the_end`. Refuses a flag that is held across an op which uses its id.
std::optional<OpenHazards> FindOpenHazards(CoreView& core, bool to_the_end);

}  // namespace tileweave::pto
