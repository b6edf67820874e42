#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>
#include <tuple>

#include "tensors.h"
#include "tileweave/quantized.h"

// Quantized tensors, and the CPU kernels of the operators on them. One is two tensors: its codes
// [..., CodeBytes], and its scales [..., ScaleBytes] as uint8, or [..., 1] as float32 for int8.
namespace tileweave::adapter {

// How an input is quantized. With a format and no scales, it is floating-point and is to be.
struct Quantization {
  OptionalTensor scales = std::nullopt;
  std::optional<std::string_view> format = std::nullopt;
  int64_t depth = 0;  // The last dimension, if there are scales.
};

// The checked left operand of an operator.
class InputArgument {
 public:
  InputArgument(std::string_view name, const at::Tensor& values,
                const Quantization& quantization = {});

  at::DimVector sizes() const { return WithLast(values_.sizes(), depth_); }
  int64_t depth() const { return depth_; }
  std::optional<Format> format() const { return format_; }

  void MoveToFront(int64_t dim);

  // As InputRows.
  FloatOrQuantized Rows();

 private:
  at::Tensor values_;
  at::Tensor scales_;
  std::optional<Format> format_;
  int64_t depth_;
};

// New tensors for codes and scales of that logical shape.
struct QuantizedResult {
  QuantizedResult(at::IntArrayRef sizes, Format format);

  at::Tensor codes;
  at::Tensor scales;
  QuantizedView view;
};

Format QuantizedFormatNamed(std::string_view text);

std::tuple<at::Tensor, at::Tensor> QuantizeTensor(const at::Tensor& x, std::string_view format,
                                                  bool rceil);
at::Tensor DequantizeTensor(const at::Tensor& codes, const at::Tensor& scales,
                            std::string_view format, int64_t depth, at::ScalarType dtype);

// `code` is the number of a Code.
at::Tensor EncodeTensor(const at::Tensor& x, int64_t code, bool saturate);
at::Tensor DecodeTensor(const at::Tensor& codes, int64_t code);

}  // namespace tileweave::adapter
