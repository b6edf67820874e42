#pragma once

#include "ops/fused/fused_call.h"

// The fused operators as a matmul and a schedule, one after the other, for where overlap would not
// pay. The bits are the same.
namespace tileweave::internal {

void GatherThenMultiply(const FusedCall& fused, const std::optional<MatrixView>& gathered);
void MultiplyThenReduce(const FusedCall& fused, ReductionForm form, bool scatters);

}  // namespace tileweave::internal
