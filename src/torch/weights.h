#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

#include "tileweave/matmul.h"

// The CPU kernels of the operators on packed weights. `rows` is the weight's K.
namespace tileweave::adapter {

WeightFormat ParseFormat(std::string_view format);

at::Tensor PackWeight(const at::Tensor& b, std::string_view format);
at::Tensor UnpackWeight(const at::Tensor& packed, int64_t rows, at::ScalarType dtype);

// The columns that `index` names, as [..., K]: an embedding that is tied to a packed weight.
at::Tensor GatherColumns(const at::Tensor& packed, int64_t rows, const at::Tensor& index,
                         at::ScalarType dtype);

}  // namespace tileweave::adapter
