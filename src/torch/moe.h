#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>

#include "tensors.h"

// The CPU kernels of the MoE operators. A projection is a list: of one stack [E,K,N], packed or
// not, or of a packed matrix for each expert. `scales`, `format` and `depth` are a Quantization,
// and `experts` counts those of all ranks.
namespace tileweave::adapter {

using OptionalText = std::optional<std::string_view>;

// moe_dispatch, and with a projection alltoallv_grouped_matmul. Also returns each expert's rows.
std::tuple<at::Tensor, at::Tensor> MoeOutbound(const at::Tensor& x, const OptionalTensor& scales,
                                               OptionalText format, int64_t depth,
                                               const at::Tensor& ids, int64_t experts,
                                               at::TensorList b, const OptionalTensor& bias,
                                               at::ScalarType dtype, const std::string& group_name);

// moe_combine, and with a projection grouped_matmul_alltoallv.
at::Tensor MoeHomebound(const at::Tensor& y, const OptionalTensor& scales, OptionalText format,
                        int64_t depth, const at::Tensor& ids, const OptionalTensor& weights,
                        int64_t experts, at::TensorList b, const OptionalTensor& bias,
                        at::ScalarType dtype, const std::string& group_name);

at::Tensor MoeFfnKernel(const at::Tensor& x, const OptionalTensor& scales, OptionalText format,
                        int64_t depth, const at::Tensor& ids, const at::Tensor& weights,
                        int64_t experts, at::TensorList gate_up, const OptionalTensor& gate_up_bias,
                        at::TensorList down, const OptionalTensor& down_bias,
                        std::string_view activation, at::ScalarType dtype,
                        const std::string& group_name, const OptionalTensor& order);

// moe_ffn for tokens that all ranks have: each sends a share of them, and all get the whole `out`.
using SharedFfn = std::function<void(const at::Tensor& x, const at::Tensor& ids,
                                     const at::Tensor& weights, const at::Tensor& out)>;

// Looks at the weights once, for many calls with tokens of that width.
SharedFfn PrepareSharedFfn(int64_t width, const at::Tensor& gate_up,
                           const OptionalTensor& gate_up_bias, const at::Tensor& down,
                           const OptionalTensor& down_bias, int64_t experts,
                           std::string_view activation, OptionalText format,
                           const std::string& group_name);

}  // namespace tileweave::adapter
