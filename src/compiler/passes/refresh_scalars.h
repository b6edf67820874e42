#pragma once

#include "compiler/passes/core_view.h"
#include "compiler/passes/sync_writer.h"

namespace tileweave::pto {

// Scalars reach global memory through a cache, which transfers pass by. This drops a scalar's line
// before it is used if a transfer may have written it, and writes it back after a store that a
// transfer may need.
void RefreshScalars(CoreView& core, const SyncWriter& writer);

}  // namespace tileweave::pto
