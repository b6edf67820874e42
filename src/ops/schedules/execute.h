#pragma once

#include "ops/schedules/planner.h"
#include "runtime/team/call.h"
#include "tileweave/reduce_op.h"

namespace tileweave::internal::schedules {

// For a call whose team spans hosts.
Party PartyOf(const Call& call);

// Runs this rank's schedule. A call has at most one, and no round may be open.
void Execute(Call& call, const Schedule& schedule, const void* in, void* out,
             ReduceOp op = ReduceOp::kSum);

}  // namespace tileweave::internal::schedules
