#include "weights.h"

#include <ATen/ops/from_blob.h>

#include "tensors.h"

namespace tileweave::adapter {

WeightFormat ParseFormat(std::string_view format) {
  if (format == "bf16") return WeightFormat::kBf16;
  if (format == "fp16") return WeightFormat::kFp16;
  TORCH_CHECK(format == "fp32", "format is '", format, "'; it must be 'fp32', 'bf16' or 'fp16'");
  return WeightFormat::kFp32;
}

at::Tensor PackWeight(const at::Tensor& b, std::string_view format) {
  CheckMatmulInput("b", b);
  TORCH_CHECK(b.dim() == 2, "b has shape ", b.sizes(), "; it must be a [K,N] matrix");
  at::Tensor matrix = b;
  const bridge::PackedBytes packed = bridge::Pack(InputRows(matrix), ParseFormat(format));
  const int64_t cols = b.size(1);
  if (cols == 0) return NewTensor({0, 0}, at::kByte);
  return at::from_blob(
      packed.data.get(), {cols, static_cast<int64_t>(packed.size) / cols},
      [owner = packed.data](void* /*data*/) {}, at::kByte);
}

at::Tensor UnpackWeight(const at::Tensor& packed, int64_t rows, at::ScalarType dtype) {
  const WeightArgument weight(packed, rows);
  at::Tensor out = NewTensor({rows, weight.cols()}, dtype);
  weight.packed().Unpack(OutputRows(out));
  return out;
}

at::Tensor GatherColumns(const at::Tensor& packed, int64_t rows, const at::Tensor& index,
                         at::ScalarType dtype) {
  const WeightArgument weight(packed, rows);
  const at::Tensor cols = index.to(at::kLong).contiguous();
  at::DimVector sizes(index.sizes());
  sizes.push_back(rows);
  at::Tensor out = NewTensor(sizes, dtype);
  weight.packed().GatherColumns({cols.const_data_ptr<int64_t>(), static_cast<size_t>(cols.numel())},
                                OutputRows(out));
  return out;
}

}  // namespace tileweave::adapter
