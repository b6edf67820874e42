#pragma once

#include <cstddef>

namespace tileweave::internal {

// Copies into this rank's outbox, whose cache lines another core read last.
//
// If that core shares a cache with this one, ordinary stores are fastest. If it is on another die
// or socket, each line has to be won back, and streaming stores through DRAM are up to five times
// faster. A virtual machine hides which is the case, and changes it from one moment to the next, so
// this times its ordinary copies and streams for a while whenever they are slow.
void CopyToOutbox(void* to, const void* from, size_t bytes);

// Copies a piece into a result of `result_bytes`. One too large for the cache bypasses it, which
// saves reading the lines that are about to be overwritten.
void CopyToResult(std::byte* to, const std::byte* from, size_t bytes, size_t result_bytes);

}  // namespace tileweave::internal
