#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>
#include <tuple>

// The CPU kernels of the operators on packed weights. `rows` is the weight's K. A packed [K,N]
// weight is uint8 [N,bytes], and a stack of them, [E,K,N], is [E,N,bytes].
namespace tileweave::adapter {

at::Tensor PackWeight(const at::Tensor& b, std::string_view format);
at::Tensor UnpackWeight(const at::Tensor& packed, int64_t rows, at::ScalarType dtype);

// The same from and to the codes and scales of [N,K] or [E,N,K], and their order, [K] or [E,K].
at::Tensor PackCodes(const at::Tensor& codes, const at::Tensor& scales, std::string_view format,
                     int64_t rows, const std::optional<at::Tensor>& order);
std::tuple<at::Tensor, at::Tensor> UnpackCodes(const at::Tensor& packed, std::string_view format,
                                               int64_t rows);
at::Tensor UnpackOrder(const at::Tensor& packed, int64_t rows);

// The columns that `index` names, as [..., K]: an embedding that is tied to a packed weight.
at::Tensor GatherColumns(const at::Tensor& packed, int64_t rows, const at::Tensor& index,
                         at::ScalarType dtype);

}  // namespace tileweave::adapter
