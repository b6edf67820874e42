#pragma once

#include "compiler/passes/core_view.h"

namespace tileweave::pto {

// No flag or barrier waits for the DMA engine. This gives each asynchronous copy a wait before the
// first op that needs it to be over, or else at the end of its block, unless it has one by then.
void AwaitCopies(CoreView& core);

}  // namespace tileweave::pto
