#pragma once

#include "ops/fused/fused_call.h"

// The fused operators of a team that spans hosts, as matmuls and schedules. Where overlap pays,
// each block has a schedule in a pipeline; otherwise there is one for all. The bits are the same.
namespace tileweave::internal {

void GatherAcrossHosts(const FusedCall& fused, const std::optional<MatrixView>& gathered);
void SumAcrossHosts(const FusedCall& fused, ReductionForm form, bool scatters);

}  // namespace tileweave::internal
