#pragma once

#include "tileweave/executor.h"

namespace tileweave::adapter {

// PyTorch's own intra-op threads, as many as torch.set_num_threads allows.
Executor& TorchExecutor();

}  // namespace tileweave::adapter
