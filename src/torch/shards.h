#pragma once

#include <ATen/core/Tensor.h>

#include <string>

#include "collectives.h"

// The CPU kernels of the plain collectives that sharded layers need. Unlike torch.distributed's,
// they keep their order among the fused operators under torch.compile.
namespace tileweave::adapter {

at::Tensor SumOverRanks(const at::Tensor& x, const std::string& group_name);

// Undoes a torch.tensor_split of `total` along `dim`.
at::Tensor JoinShards(const at::Tensor& shard, int64_t total, const std::string& group_name,
                      Place place, int64_t dim);

// Throws on all ranks unless all have the same ids, each in the vocabulary.
void CheckTokens(const at::Tensor& ids, int64_t vocabulary, const std::string& group_name);

}  // namespace tileweave::adapter
