#include "weights.h"

#include <ATen/ops/from_blob.h>

#include "quantized.h"

namespace tileweave::adapter {
namespace {

// A matrix is a stack of one.
int64_t CountMatrices(const at::Tensor& b) {
  TORCH_CHECK(b.dim() == 2 || b.dim() == 3, "b has shape ", b.sizes(),
              "; it must be a [K,N] matrix, or a stack [E,K,N] of them");
  return b.dim() == 2 ? 1 : b.size(0);
}

at::Tensor MatrixOf(const at::Tensor& stack, int64_t index) {
  return stack.dim() == 2 ? stack : stack[index];
}

at::Tensor PackTransposed(const at::Tensor& values, const Quantization& quantization,
                          Format format) {
  const int64_t depth = InputArgument("b", values, quantization).depth();
  const int64_t count = CountMatrices(values);
  const int64_t cols = values.size(-2);
  const size_t bytes = bridge::PackedSize(depth, cols, format, values.dim() == 3);
  const at::DimVector sizes =
      WithLast(values.sizes(), static_cast<int64_t>(bytes) / std::max<int64_t>(cols, 1));
  if (count * cols == 0) return NewTensor(sizes, at::kByte);
  const std::shared_ptr<std::byte> memory = bridge::AllocatePacked(count * bytes);
  for (int64_t i = 0; i < count; ++i) {
    Quantization part = quantization;
    if (part.scales) part.scales = MatrixOf(*part.scales, i);
    bridge::Pack(InputArgument("b", MatrixOf(values, i), part).Rows(), format,
                 {memory.get() + i * bytes, bytes});
  }
  return at::from_blob(memory.get(), sizes, [memory](void* /*data*/) {}, at::kByte);
}

}  // namespace

at::Tensor PackWeight(const at::Tensor& b, std::string_view format) {
  CountMatrices(b);
  return PackTransposed(b.transpose(-1, -2), {}, bridge::ParseFormat("format", format));
}

at::Tensor PackCodes(const at::Tensor& codes, const at::Tensor& scales, std::string_view format,
                     int64_t rows) {
  return PackTransposed(codes, {scales, format, rows}, ParseQuantizedFormat("format", format));
}

at::Tensor UnpackWeight(const at::Tensor& packed, int64_t rows, at::ScalarType dtype) {
  const int64_t count = CountMatrices(packed);
  at::DimVector sizes = WithLast(packed.sizes(), packed.size(-2));
  sizes[sizes.size() - 2] = rows;
  at::Tensor out = NewTensor(sizes, dtype);
  for (int64_t i = 0; i < count; ++i)
    WeightArgument(MatrixOf(packed, i), rows).packed().Unpack(OutputRows(MatrixOf(out, i)));
  return out;
}

std::tuple<at::Tensor, at::Tensor> UnpackCodes(const at::Tensor& packed, std::string_view format,
                                               int64_t rows) {
  const int64_t count = CountMatrices(packed);
  const QuantizedResult all(WithLast(packed.sizes(), rows), ParseQuantizedFormat("format", format));
  for (int64_t i = 0; i < count; ++i) {
    WeightArgument(MatrixOf(packed, i), rows)
        .packed()
        .Unpack(QuantizedView::RowMajor(MatrixOf(all.codes, i).mutable_data_ptr(),
                                        MatrixOf(all.scales, i).mutable_data_ptr(), all.view.format,
                                        packed.size(-2), rows));
  }
  return {all.codes, all.scales};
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
