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

// The all-to-all of alltoall_matmul: `x` is divided along `dim`, and joined along its last
// dimension.
at::Tensor TradePieces(const at::Tensor& x, const std::string& group_name, Place place,
                       int64_t dim);

// All-gather or all-to-all along the first dimension, with the last quantized on the way.
at::Tensor TradeQuantized(const at::Tensor& x, std::string_view format, bool gathers,
                          const std::string& group_name, Place place);

}  // namespace tileweave::adapter
