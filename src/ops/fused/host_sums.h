#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/function_ref.h"
#include "compute/reduce.h"
#include "ops/rounds/stream.h"
#include "runtime/team/call.h"
#include "tileweave/dtype.h"

// A reduce-scatter in which what a host's members contribute crosses a link once, already combined.
namespace tileweave::internal {

// Whether a reduction of `bytes` per member is worth it. If so, the call must begin with
// Synchronize, because members read each other's outboxes before they have sent anything.
bool ShouldCombineOnHosts(const Call& call, size_t bytes);

// Every member has put its contribution to each member at `part` of its outbox. Combines those of
// this host, in rank order, and sends the results.
void SendCombined(Call& call, Round round, FunctionRef<Piece(int member)> part, DType dtype);

// This rank's messages: one from each host, or else from each member.
std::vector<const void*> ReceivePartials(Call& call, Round round, bool combined);

// Adds a part of those in the order of all schedules: each host's members from left to right,
// rounded to their type, and then the hosts in a tree.
void AddPartials(const Hosts& hosts, std::span<const Addend> inputs, float* out, int64_t count);

}  // namespace tileweave::internal
