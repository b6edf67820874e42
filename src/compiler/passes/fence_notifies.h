#pragma once

#include "compiler/passes/sync_writer.h"

namespace tileweave::pto {

// Puts a fence before each notify that might otherwise overtake an earlier access to global memory:
// a store that it announces, or a load whose window it gives back. `runs` says which ops this core
// runs.
void FenceNotifies(func::FuncOp function, bool has_callers,
                   llvm::function_ref<bool(Operation*)> runs, const SyncWriter& writer);

// The pipes that a fence drains.
constexpr PipeSet kFencedPipes =
    SetOf(Pipe::kS) | SetOf(Pipe::kMte2) | SetOf(Pipe::kMte3) | SetOf(Pipe::kFix);

}  // namespace tileweave::pto
