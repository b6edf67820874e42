#pragma once

#include <cstddef>
#include <span>

#include "base/function_ref.h"
#include "ops/stream.h"
#include "runtime/call.h"
#include "tileweave/dtype.h"
#include "tileweave/reduce_op.h"

// A reduce-scatter in which what a host's members contribute crosses a link once, already combined.
namespace tileweave::internal {

// Whether a reduction of `bytes` per member is worth it. If so, the call must begin with
// Synchronize, because members read each other's outboxes before they have sent anything.
bool ShouldCombineOnHosts(const Call& call, size_t bytes);

// Every member has put its contribution to each member at `part` of its outbox. Combines those of
// this host, in rank order, and sends the results. `op` is not kAverage.
void SendCombined(Call& call, Round round, FunctionRef<Piece(int member)> part, DType dtype,
                  ReduceOp op);

// Fills the start of `inputs` with this rank's messages, one from each host or else from each
// member, and returns that part. `own`, unless null, stands for the message to itself.
std::span<const void* const> ReceiveContributions(Call& call, Round round, bool combined,
                                                  const void* own, std::span<const void*> inputs);

// out = what ReceiveContributions has returned, combined. Floats are always combined within each
// host first, so that their bits do not depend on a call's size. The two types differ only among
// FP32, BF16 and FP16.
void CombineContributions(const Call& call, std::span<const void* const> inputs, DType in_type,
                          void* out, DType out_type, int64_t count, ReduceOp op);

}  // namespace tileweave::internal
