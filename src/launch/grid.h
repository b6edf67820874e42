#pragma once

#include "base/kernel_abi.h"
#include "launch/kernel_job.h"
#include "tileweave/executor.h"

namespace tileweave::internal {

// Runs all blocks of a kernel, which threads claim in order. `job` is null unless it communicates.
void RunGrid(const KernelImage& image, const int64_t* arguments, int64_t blocks, Executor* executor,
             const KernelJob* job);

}  // namespace tileweave::internal
