#include "fused.h"

#include <algorithm>

#include "agreement.h"
#include "executor.h"
#include "registry.h"
#include "tensors.h"
#include "tileweave/fused.h"

namespace tileweave::adapter {
namespace {

using bridge::Fused;
using internal::kFusedNames;

// As a `group_rank`, in code that all ranks share.
constexpr int kAnyRank = -1;

// Checked inputs, and a new tensor for the result.
class Product {
 public:
  // K is the width of so many `a`.
  Product(const at::Tensor& a, const at::Tensor& b, const OptionalTensor& bias,
          const Quantization& quantization, at::ScalarType type, int64_t pieces = 1)
      : a_(Checked(a, b, quantization, pieces)), weight_(b, pieces * a_.depth()), type_(type) {
    operands_.b = weight_.ref();
    operands_.options.executor = &TorchExecutor();
    operands_.options.activations = a_.format();
    if (!bias || !bias->defined()) return;
    at::Tensor vector = *bias;
    CheckMatmulInput("bias", vector);
    TORCH_CHECK(vector.dim() == 1 && vector.size(0) == weight_.cols(), "bias has shape ",
                vector.sizes(), "; it must be [", weight_.cols(), "]");
    operands_.options.bias = InputRows(vector);
  }

  // Every row of `a` gives one of the result.
  void KeepRows() {
    operands_.a = a_.Rows();
    out_ = Allocate(a_.sizes(), weight_.cols(), operands_.out);
  }

  // Ranks exchange runs of rows, so `dim` has to be the outermost dimension that is longer than 1.
  void ExchangeRows(const FusedRequest& request, Place place) {
    at::DimVector sizes = a_.sizes();
    const at::IntArrayRef shape = sizes;
    const auto dims = std::ssize(sizes);
    TORCH_CHECK(dims >= 2, "a has shape ", shape, "; it must be [..., M, K]");
    int64_t dim = request.dim < 0 ? request.dim + dims : request.dim;
    TORCH_CHECK(dim >= 0 && dim < dims - 1, "dim is ", request.dim, " and a has shape ", shape,
                "; it must name a dimension before the last");
    TORCH_CHECK(request.which != Fused::kAllToAllOfA || sizes[dim] % place.size == 0,
                "a has shape ", shape, "; dimension ", dim, " must divide among the ", place.size,
                " ranks");
    if (c10::multiply_integers(shape.slice(0, dim)) > 1) {
      a_.MoveToFront(dim);
      sizes = a_.sizes();
      moved_from_ = std::exchange(dim, 0);
    }
    operands_.a = a_.Rows();
    operands_.row_unit = c10::multiply_integers(sizes.begin() + dim + 1, sizes.end() - 1);
    const bool stacks =
        request.which == Fused::kAllGather || request.which == Fused::kAllToAllOfProduct;
    sizes[dim] =
        stacks ? sizes[dim] * place.size : ShardOfRows(sizes[dim], place.size, place.rank).count;
    out_ = Allocate(sizes,
                    weight_.cols() / (request.which == Fused::kAllToAllOfProduct ? place.size : 1),
                    operands_.out);
    if (request.keep_gathered)
      gathered_ = Allocate(sizes, sizes.back(), operands_.gathered.emplace());
  }

  bridge::FusedOperands& operands() { return operands_; }
  at::Tensor out() const { return InOriginalOrder(out_); }
  at::Tensor gathered() const { return InOriginalOrder(gathered_); }

 private:
  static InputArgument Checked(const at::Tensor& a, const at::Tensor& b,
                               const Quantization& quantization, int64_t pieces) {
    InputArgument input("a", a, quantization);
    const bool fits = pieces == 1 || b.dim() != 2 || b.scalar_type() == at::kByte ||
                      b.size(0) == pieces * input.depth();
    TORCH_CHECK(fits, "a has ", input.depth(), " columns and b is ", b.sizes(),
                "; b needs a row for each column of the ", pieces, " ranks' a");
    return input;
  }

  at::Tensor Allocate(at::IntArrayRef like, int64_t cols, MatrixView& view) const {
    at::Tensor tensor = NewTensor(WithLast(like, cols), type_);
    CheckMatmulInput("out_dtype", tensor);
    view = OutputRows(tensor);
    return tensor;
  }

  at::Tensor InOriginalOrder(const at::Tensor& tensor) const {
    if (moved_from_ == 0 || !tensor.defined()) return tensor;
    return tensor.movedim(0, moved_from_).clone(at::MemoryFormat::Contiguous);
  }

  InputArgument a_;
  WeightArgument weight_;
  at::ScalarType type_;
  bridge::FusedOperands operands_;
  int64_t moved_from_ = 0;
  at::Tensor out_;
  at::Tensor gathered_;
};

}  // namespace

void CheckPlace(Place assumed, Place actual) {
  TORCH_CHECK(
      (assumed.rank == actual.rank || assumed.rank == kAnyRank) && assumed.size == actual.size,
      "group_rank is ", assumed.rank, " and group_size is ", assumed.size, ", but this is rank ",
      actual.rank, " of ", actual.size);
}

at::Tensor LocalMatmul(const at::Tensor& a, const at::Tensor& b, const OptionalTensor& bias,
                       std::optional<at::ScalarType> dtype) {
  return LocalQuantizedMatmul(a, b, bias, {}, dtype.value_or(a.scalar_type()));
}

at::Tensor LocalQuantizedMatmul(const at::Tensor& a, const at::Tensor& b,
                                const OptionalTensor& bias, const Quantization& quantization,
                                at::ScalarType dtype) {
  Product product(a, b, bias, quantization, dtype);
  product.KeepRows();
  const bridge::FusedOperands& operands = product.operands();
  if (const auto* rows = std::get_if<ConstMatrixView>(&operands.a)) {
    Matmul(*rows, operands.b, operands.out, operands.options);
  } else {
    QuantizedMatmul(std::get<ConstQuantizedView>(operands.a), operands.b, operands.out,
                    operands.options);
  }
  return product.out();
}

Fused FusedNamed(std::string_view name) {
  const auto* found = std::ranges::find(kFusedNames, name);
  TORCH_CHECK(found != kFusedNames.end(), "'", name, "' is no fused operator");
  return static_cast<Fused>(found - kFusedNames.begin());
}

std::tuple<at::Tensor, at::Tensor> FusedMatmul(const at::Tensor& a, const at::Tensor& b,
                                               const OptionalTensor& bias,
                                               const FusedRequest& request) {
  const std::shared_ptr<Group> group = GroupNamed(request.group_name);
  std::optional<Product> storage;
  Product* product = group->Checked(FusedName(request.which), [&] {
    Product& checked =
        storage.emplace(a, b, bias, request.quantization, request.dtype.value_or(a.scalar_type()),
                        request.which == Fused::kAllToAllOfA ? group->place().size : 1);
    if (request.place) {
      CheckPlace(*request.place, group->place());
      checked.ExchangeRows(request, group->place());
    } else {
      checked.KeepRows();
    }
    checked.operands().partial_bias = request.partial_bias;
    return &checked;
  });
  // K may differ between ranks, or else the operator itself compares it.
  const at::IntArrayRef rows = a.sizes().slice(0, a.dim() - 1);
  std::optional<int64_t> dim;
  if (request.place) dim = at::maybe_wrap_dim(request.dim, a.dim());
  RunOperator(*group, {request.group_name, rows, dim}, [&](const Team& team) {
    bridge::RunFused(team, request.which, product->operands());
  });
  return {product->out(), product->gathered()};
}

}  // namespace tileweave::adapter
