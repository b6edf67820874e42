#pragma once

#include <cstddef>

#include "base/function_ref.h"
#include "runtime/team/call.h"

// Large parts are copied once, straight from the sender's memory, where the system allows it.
namespace tileweave::internal {

// Whether to try it for parts of `bytes`. The same on all members.
bool ShouldCopyDirectly(const Call& call, size_t bytes);

// Copies `bytes` at `offset` of what `member` has offered.
using DirectRead = FunctionRef<void(int member, size_t offset, std::byte* to, size_t bytes)>;

// Two rounds: all members offer memory, run `reads`, and learn that the others have. False on all
// of them if any is not `willing` or any read is refused; the caller then streams the data instead.
bool TryDirectCopy(Call& call, const std::byte* offered, size_t result_bytes,
                   FunctionRef<void(DirectRead)> reads, bool willing = true);

// Both of the above, for `out` [R][bytes] = the `bytes` at `offset` of every member's `in`. A
// member whose `out` is null reads nothing.
bool TryDirectGather(Call& call, const std::byte* in, size_t offset, std::byte* out, size_t bytes,
                     bool willing = true);

}  // namespace tileweave::internal
