#include "weights.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <numeric>

#include "executor.h"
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

at::Tensor PackTransposed(const at::Tensor& values, const Quantization& quantization, Format format,
                          const OptionalTensor& order) {
  const int64_t depth = InputArgument("b", values, quantization).depth();
  const int64_t count = CountMatrices(values);
  const int64_t cols = values.size(-2);
  const size_t bytes =
      bridge::PackedSize(depth, cols, format, values.dim() == 3, order.has_value());
  const at::Tensor orders = order ? order->to(at::kInt).contiguous() : at::Tensor();
  TORCH_CHECK(!order || orders.numel() == count * depth, "order has shape ", orders.sizes(),
              "; it must have ", depth, " entries for each matrix");
  const at::DimVector sizes =
      WithLast(values.sizes(), static_cast<int64_t>(bytes) / std::max<int64_t>(cols, 1));
  if (count * cols == 0) return NewTensor(sizes, at::kByte);
  const std::shared_ptr<std::byte> memory = bridge::AllocatePacked(count * bytes);
  for (int64_t i = 0; i < count; ++i) {
    Quantization part = quantization;
    if (part.scales) part.scales = MatrixOf(*part.scales, i);
    std::span<const int32_t> rows;
    if (order) rows = {orders.const_data_ptr<int32_t>() + i * depth, static_cast<size_t>(depth)};
    bridge::Pack(InputArgument("b", MatrixOf(values, i), part).Rows(), format, rows,
                 {memory.get() + i * bytes, bytes}, &TorchExecutor());
  }
  return at::from_blob(memory.get(), sizes, [memory](void* /*data*/) {}, at::kByte);
}

}  // namespace

at::Tensor PackWeight(const at::Tensor& b, std::string_view format) {
  CountMatrices(b);
  return PackTransposed(b.transpose(-1, -2), {}, bridge::ParseWeightFormat("format", format),
                        std::nullopt);
}

at::Tensor PackCodes(const at::Tensor& codes, const at::Tensor& scales, std::string_view format,
                     int64_t rows, const OptionalTensor& order) {
  return PackTransposed(codes, {scales, format, rows}, QuantizedFormatNamed(format), order);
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
  const QuantizedResult all(WithLast(packed.sizes(), rows), QuantizedFormatNamed(format));
  for (int64_t i = 0; i < count; ++i) {
    WeightArgument(MatrixOf(packed, i), rows)
        .packed()
        .Unpack(QuantizedView::RowMajor(MatrixOf(all.codes, i).mutable_data_ptr(),
                                        MatrixOf(all.scales, i).mutable_data_ptr(), all.view.format,
                                        packed.size(-2), rows));
  }
  return {all.codes, all.scales};
}

at::Tensor UnpackOrder(const at::Tensor& packed, int64_t rows) {
  const int64_t count = CountMatrices(packed);
  at::DimVector sizes(packed.sizes().begin(), packed.sizes().end() - 1);
  sizes.back() = rows;
  at::Tensor orders = NewTensor(sizes, at::kInt);
  for (int64_t i = 0; i < count; ++i) {
    const WeightArgument weight(MatrixOf(packed, i), rows);
    const std::span<const int32_t> order = weight.packed().order();
    const std::span out(orders.mutable_data_ptr<int32_t>() + i * rows, rows);
    order.empty() ? std::iota(out.begin(), out.end(), 0)
                  : void(std::ranges::copy(order, out.begin()));
  }
  return orders;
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
