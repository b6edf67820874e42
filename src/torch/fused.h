#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>
#include <tuple>

#include "bridge/operators.h"
#include "collectives.h"
#include "quantized.h"

// The CPU kernels of the matmul operators.
namespace tileweave::adapter {

// a [..., K] · b + bias, on this rank alone.
at::Tensor LocalMatmul(const at::Tensor& a, const at::Tensor& b, const OptionalTensor& bias,
                       std::optional<at::ScalarType> dtype);

at::Tensor LocalQuantizedMatmul(const at::Tensor& a, const at::Tensor& b,
                                const OptionalTensor& bias, const Quantization& quantization,
                                at::ScalarType dtype);

// Throws unless `name` is that of a fused operator.
bridge::Fused FusedNamed(std::string_view name);

struct FusedRequest {
  bridge::Fused which;
  const std::string& group_name;
  // What the caller takes the group to be. Compiled code has its shapes built in.
  std::optional<Place> place = std::nullopt;
  int64_t dim = 0;  // Of `a`: the one that is gathered or scattered.
  bool keep_gathered = false;
  bool partial_bias = false;
  Quantization quantization = {};
  std::optional<at::ScalarType> dtype = std::nullopt;  // Of the result; by default that of `a`.
};

// The product, and the gathered `a` if that was asked for.
std::tuple<at::Tensor, at::Tensor> FusedMatmul(const at::Tensor& a, const at::Tensor& b,
                                               const OptionalTensor& bias,
                                               const FusedRequest& request);

void CheckPlace(Place assumed, Place actual);

}  // namespace tileweave::adapter
