#include "tensors.h"

#include <ATen/EmptyTensor.h>

#include "overlap.h"

namespace tileweave::adapter {
namespace {

template <typename Void>
std::optional<BasicMatrixView<Void>> TryRows(const at::Tensor& tensor, Void* data) {
  BasicMatrixView<Void> view = {data,
                                ToDType(tensor.scalar_type()).value_or(DType::kUint8),
                                1,
                                tensor.size(-1),
                                tensor.size(-1),
                                tensor.stride(-1)};
  for (int64_t dim = tensor.dim() - 2; dim >= 0; --dim) {
    if (tensor.size(dim) == 1) continue;
    if (view.rows == 1) view.row_stride = tensor.stride(dim);
    if (tensor.numel() > 0 && tensor.stride(dim) != view.rows * view.row_stride)
      return std::nullopt;
    view.rows *= tensor.size(dim);
  }
  return view;
}

Elements ElementsAt(const at::Tensor& tensor, void* data) {
  const DType dtype = ElementType(tensor);
  return {data, tensor.nbytes() / SizeOf(dtype), dtype};
}

}  // namespace

std::optional<DType> ToDType(at::ScalarType type) {
  switch (type) {
    case at::kFloat:
      return DType::kFp32;
    case at::kBFloat16:
      return DType::kBf16;
    case at::kHalf:
      return DType::kFp16;
    case at::kDouble:
      return DType::kFp64;
    case at::kChar:
      return DType::kInt8;
    case at::kByte:
      return DType::kUint8;
    case at::kShort:
      return DType::kInt16;
    case at::kUInt16:
      return DType::kUint16;
    case at::kInt:
      return DType::kInt32;
    case at::kUInt32:
      return DType::kUint32;
    case at::kLong:
      return DType::kInt64;
    case at::kUInt64:
      return DType::kUint64;
    default:
      return std::nullopt;
  }
}

std::string_view TypeName(const at::Tensor& tensor) {
  return c10::getDtypeNames(tensor.scalar_type()).first;
}

void CheckDense(std::string_view name, const at::Tensor& tensor) {
  TORCH_CHECK(tensor.defined(), name, " is None; it must be a tensor");
  TORCH_CHECK(tensor.is_cpu(), name, " is on ", tensor.device(), "; it must be on the CPU");
  TORCH_CHECK(tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_quantized(),
              name, " is sparse, nested or quantized; it must be an ordinary dense tensor");
  // As when FSDP has freed a parameter's storage.
  const size_t reach = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(),
                                                        tensor.itemsize(), tensor.storage_offset());
  TORCH_CHECK(tensor.numel() == 0 || (tensor.has_storage() && tensor.storage().nbytes() >= reach),
              name, " has shape ", tensor.sizes(), ", but its storage does not hold that much");
  TORCH_CHECK(tensor.numel() == 0 || tensor.unsafeGetTensorImpl()->storage_initialized(), name,
              " has no memory of its own; it must be an ordinary dense tensor");
}

void CheckWritable(std::string_view name, const at::Tensor& tensor) {
  CheckDense(name, tensor);
  TORCH_CHECK(!AnyOverlap(tensor), name,
              " is expanded or overlaps itself, so several of its "
              "elements are one in memory; it cannot be written");
}

at::Tensor Plain(const at::Tensor& tensor) {
  const bool lazy = tensor.is_conj() || tensor.is_neg();
  return lazy ? tensor.clone(at::MemoryFormat::Contiguous) : tensor.contiguous();
}

void NoteWrite(const at::Tensor& tensor) {
  if (!tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
}

void CheckMatmulInput(std::string_view name, const at::Tensor& tensor) {
  CheckDense(name, tensor);
  const at::ScalarType type = tensor.scalar_type();
  TORCH_CHECK(type == at::kFloat || type == at::kBFloat16 || type == at::kHalf, name, " is ",
              TypeName(tensor), "; it must be float32, bfloat16 or float16");
  TORCH_CHECK(tensor.dim() > 0, name, " is a scalar; it must have at least one dimension");
}

at::Tensor NewTensor(at::IntArrayRef sizes, at::ScalarType type) {
  return at::detail::empty_cpu(sizes, type);
}

at::DimVector WithLast(at::IntArrayRef sizes, int64_t last) {
  at::DimVector changed(sizes);
  changed.back() = last;
  return changed;
}

ConstMatrixView InputRows(at::Tensor& tensor) {
  for (;; tensor = tensor.contiguous()) {
    if (const auto view = TryRows(tensor, tensor.const_data_ptr())) return *view;
  }
}

MatrixView OutputRows(const at::Tensor& tensor) {
  return TryRows(tensor, tensor.mutable_data_ptr()).value_or(MatrixView());
}

WeightArgument::WeightArgument(const at::Tensor& b, int64_t depth, std::string_view name) {
  CheckDense(name, b);
  TORCH_CHECK(b.dim() == 2, name, " has shape ", b.sizes(), "; it must be a [K,N] matrix");
  if (b.scalar_type() == at::kByte) {
    TORCH_CHECK(b.is_contiguous(), name, " is uint8, but did not come from pack_weight");
    cols_ = b.size(0);
    packed_.emplace(std::span(static_cast<const std::byte*>(b.const_data_ptr()), b.nbytes()), depth,
                    cols_);
    return;
  }
  CheckMatmulInput(name, b);
  TORCH_CHECK(b.size(0) == depth, "a has ", depth, " columns and ", name, " is ", b.sizes(),
              "; a's columns must be ", name, "'s rows");
  at::Tensor same = b;
  view_ = InputRows(same);
  cols_ = view_.cols;
}

const bridge::PackedView& WeightArgument::packed() const {
  if (packed_) return *packed_;
  TORCH_CHECK(false, "the weight did not come from pack_weight");
}

DType ElementType(const at::Tensor& tensor) {
  return ToDType(c10::toRealValueType(tensor.scalar_type())).value_or(DType::kUint8);
}

Elements InputElements(const at::Tensor& tensor) {
  return ElementsAt(tensor, const_cast<void*>(tensor.const_data_ptr()));
}

Elements OutputElements(const at::Tensor& tensor) {
  return ElementsAt(tensor, tensor.mutable_data_ptr());
}

void Staged::WriteBack() const {
  if (dense_.is_same(target_)) return;
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  target_.copy_(dense_);
}

}  // namespace tileweave::adapter
