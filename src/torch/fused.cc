#include "fused.h"

#include <array>

#include "executor.h"
#include "registry.h"
#include "tensors.h"
#include "tileweave/fused.h"

namespace tileweave::adapter {
namespace {

using bridge::Fused;

// As a `group_rank`, in code that all ranks share.
constexpr int kAnyRank = -1;

std::string_view NameOf(Fused which) {
  constexpr std::array<std::string_view, 3> kNames = {"allgather_matmul", "matmul_reduce_scatter",
                                                      "matmul_allreduce"};
  return kNames[static_cast<size_t>(which)];
}

int64_t DepthOf(const at::Tensor& a) {
  CheckMatmulInput("a", a);
  return a.size(-1);
}

// Checked inputs, and a new tensor for the result.
class Product {
 public:
  Product(const at::Tensor& a, const at::Tensor& b, const OptionalTensor& bias)
      : a_(a), weight_(b, DepthOf(a)) {
    operands_.b = weight_.ref();
    operands_.options.executor = &TorchExecutor();
    if (!bias || !bias->defined()) return;
    at::Tensor vector = *bias;
    CheckMatmulInput("bias", vector);
    TORCH_CHECK(vector.dim() == 1 && vector.size(0) == weight_.cols(), "bias has shape ",
                vector.sizes(), "; it must be [", weight_.cols(), "]");
    operands_.options.bias = InputRows(vector);
  }

  // Every row of `a` gives one of the result.
  void KeepRows(at::ScalarType type) {
    operands_.a = InputRows(a_);
    out_ = Allocate(a_.sizes(), weight_.cols(), type, operands_.out);
  }

  // Ranks exchange runs of rows, so `dim` has to be the outermost dimension that is longer than 1.
  void ExchangeRows(const FusedRequest& request, Place place) {
    TORCH_CHECK(a_.dim() >= 2, "a has shape ", a_.sizes(), "; it must be [..., M, K]");
    int64_t dim = request.dim < 0 ? request.dim + a_.dim() : request.dim;
    TORCH_CHECK(dim >= 0 && dim < a_.dim() - 1, "dim is ", request.dim, " and a has shape ",
                a_.sizes(), "; it must name a dimension before the last");
    if (c10::multiply_integers(a_.sizes().slice(0, dim)) > 1) {
      a_ = a_.movedim(dim, 0);
      moved_from_ = std::exchange(dim, 0);
    }
    operands_.a = InputRows(a_);
    at::DimVector sizes(a_.sizes());
    operands_.row_unit = c10::multiply_integers(sizes.begin() + dim + 1, sizes.end() - 1);
    sizes[dim] = request.which == Fused::kAllGatherMatmul
                     ? sizes[dim] * place.size
                     : ShardOfRows(sizes[dim], place.size, place.rank).count;
    out_ = Allocate(sizes, weight_.cols(), a_.scalar_type(), operands_.out);
    if (request.keep_gathered)
      gathered_ = Allocate(sizes, sizes.back(), a_.scalar_type(), operands_.gathered.emplace());
  }

  bridge::FusedOperands& operands() { return operands_; }
  at::Tensor out() const { return InOriginalOrder(out_); }
  at::Tensor gathered() const { return InOriginalOrder(gathered_); }

 private:
  static at::Tensor Allocate(at::IntArrayRef like, int64_t cols, at::ScalarType type,
                             MatrixView& view) {
    at::DimVector sizes(like);
    sizes.back() = cols;
    at::Tensor tensor = NewTensor(sizes, type);
    view = OutputRows(tensor);
    return tensor;
  }

  at::Tensor InOriginalOrder(const at::Tensor& tensor) const {
    if (moved_from_ == 0 || !tensor.defined()) return tensor;
    return tensor.movedim(0, moved_from_).clone(at::MemoryFormat::Contiguous);
  }

  at::Tensor a_;
  WeightArgument weight_;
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
  Product product(a, b, bias);
  product.KeepRows(dtype.value_or(a.scalar_type()));
  const bridge::FusedOperands& operands = product.operands();
  Matmul(operands.a, operands.b, operands.out, operands.options);
  return product.out();
}

std::tuple<at::Tensor, at::Tensor> FusedMatmul(const at::Tensor& a, const at::Tensor& b,
                                               const OptionalTensor& bias,
                                               const FusedRequest& request) {
  const std::shared_ptr<Group> group = GroupNamed(request.group_name);
  std::optional<Product> storage;
  Product* product = group->Checked(NameOf(request.which), [&] {
    Product& checked = storage.emplace(a, b, bias);
    if (request.place) {
      CheckPlace(*request.place, group->place());
      checked.ExchangeRows(request, group->place());
    } else {
      checked.KeepRows(a.scalar_type());
    }
    checked.operands().partial_bias = request.partial_bias;
    return &checked;
  });
  group->Run([&](const Team& team) { RunFused(team, request.which, product->operands()); });
  return {product->out(), product->gathered()};
}

}  // namespace tileweave::adapter
