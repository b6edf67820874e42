#include "moe.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <vector>

#include "agreement.h"
#include "bridge/operators.h"
#include "executor.h"
#include "quantized.h"
#include "registry.h"
#include "shards.h"
#include "tileweave/fused.h"
#include "tileweave/moe.h"

namespace tileweave::adapter {
namespace {

class RoutesArgument {
 public:
  RoutesArgument(const at::Tensor& ids, const OptionalTensor& weights, int64_t experts) {
    CheckDense("expert_ids", ids);
    TORCH_CHECK(at::isIntegralType(ids.scalar_type(), /*includeBool=*/false), "expert_ids is ",
                TypeName(ids), "; it must hold integers");
    TORCH_CHECK(ids.dim() >= 2, "expert_ids has shape ", ids.sizes(),
                "; it must be [tokens, top_k]");
    ids_ = ids.to(at::kLong).contiguous();
    const auto slots = static_cast<size_t>(ids.numel());
    routes_ = {experts,
               c10::multiply_integers(tokens()),
               ids.size(-1),
               {ids_.const_data_ptr<int64_t>(), slots}};
    if (!weights || !weights->defined()) return;
    CheckMatmulInput("weights", *weights);
    TORCH_CHECK(weights->sizes() == ids.sizes(), "weights has shape ", weights->sizes(),
                "; it must be that of expert_ids, ", ids.sizes());
    weights_ = weights->to(at::kFloat).contiguous();
    routes_.weights = {weights_.const_data_ptr<float>(), slots};
  }

  const Routes& routes() const { return routes_; }

  void CheckTokens(at::IntArrayRef sizes) const {
    TORCH_CHECK(sizes.slice(0, sizes.size() - 1) == tokens(), "x has shape ", sizes,
                " and expert_ids ", ids_.sizes(), "; they must have the same tokens");
  }

  at::DimVector TokensBy(int64_t cols) const { return WithLast(ids_.sizes(), cols); }

 private:
  at::IntArrayRef tokens() const { return ids_.sizes().slice(0, ids_.dim() - 1); }

  at::Tensor ids_;
  at::Tensor weights_;
  Routes routes_;
};

class ProjectionArgument {
 public:
  // An empty list stands for the identity.
  ProjectionArgument(std::string_view name, at::TensorList list, const OptionalTensor& bias,
                     int64_t depth)
      : cols_(depth) {
    for (const at::Tensor& tensor : list) {
      CheckDense(name, tensor);
      const bool packed = tensor.scalar_type() == at::kByte;
      TORCH_CHECK(tensor.dim() == 3 || (packed && tensor.dim() == 2), name, " has shape ",
                  tensor.sizes(), "; it must be [experts,K,N]");
      TORCH_CHECK(packed || tensor.size(1) == depth, name, " has shape ", tensor.sizes(),
                  "; its input has ", depth, " columns, so it must be [experts,", depth, ",N]");
      cols_ = tensor.size(packed ? -2 : -1);
      for (int64_t i = 0; i < (tensor.dim() == 3 ? tensor.size(0) : 1); ++i)
        refs_.push_back(
            weights_.emplace_back(tensor.dim() == 3 ? tensor[i] : tensor, depth, name).ref());
    }
    experts_.weights = refs_;
    if (!bias || !bias->defined()) return;
    bias_ = *bias;
    CheckMatmulInput("a bias", bias_);
    TORCH_CHECK(bias_.sizes() == at::IntArrayRef({std::ssize(refs_), cols_}), "the bias of ", name,
                " has shape ", bias_.sizes(), "; it must be [", refs_.size(), ", ", cols_, "]");
    experts_.biases = InputRows(bias_);
  }

  int64_t cols() const { return cols_; }
  const Experts& experts() const { return experts_; }

 private:
  int64_t cols_;
  std::deque<WeightArgument> weights_;
  std::vector<WeightRef> refs_;
  at::Tensor bias_;
  Experts experts_;
};

// What all the operators take.
struct MoeArguments {
  MoeArguments(const at::Tensor& values, const Quantization& quantization, const at::Tensor& ids,
               const OptionalTensor& weights, int64_t experts, std::string_view name,
               at::TensorList b, const OptionalTensor& bias, at::ScalarType dtype)
      : input("x", values, quantization),
        rows(input.Rows()),
        routes(ids, weights, experts),
        first(name, b, bias, input.depth()),
        options{.executor = &TorchExecutor(), .activations = input.format()} {
    CheckMatmulInput("out_dtype", NewTensor({0}, dtype));
  }

  InputArgument input;
  FloatOrQuantized rows;
  RoutesArgument routes;
  ProjectionArgument first;
  MoeOptions options;
};

Gating GatingNamed(std::string_view activation) {
  TORCH_CHECK(activation == "swiglu" || activation == "gpt_oss", "activation is '", activation,
              "'; it must be 'swiglu' or 'gpt_oss'");
  return activation == "swiglu" ? Gating::kSwiGlu : Gating::kGptOss;
}

}  // namespace

std::tuple<at::Tensor, at::Tensor> MoeOutbound(const at::Tensor& x, const OptionalTensor& scales,
                                               OptionalText format, int64_t depth,
                                               const at::Tensor& ids, int64_t experts,
                                               at::TensorList b, const OptionalTensor& bias,
                                               at::ScalarType dtype,
                                               const std::string& group_name) {
  const std::shared_ptr<Group> group = GroupNamed(group_name);
  const auto moe = group->Checked(b.empty() ? "moe_dispatch" : "alltoallv_grouped_matmul", [&] {
    auto checked = std::make_unique<MoeArguments>(x, Quantization{scales, format, depth}, ids,
                                                  std::nullopt, experts, "b", b, bias, dtype);
    checked->routes.CheckTokens(checked->input.sizes());
    return checked;
  });
  std::vector<int64_t> counts;
  at::Tensor out = NewTensor({0, moe->first.cols()}, dtype);
  const auto make_rows = [&](std::span<const int64_t> rows) {
    counts.assign(rows.begin(), rows.end());
    out = NewTensor({std::reduce(rows.begin(), rows.end()), moe->first.cols()}, dtype);
    return OutputRows(out);
  };
  RunOperator(*group, {group_name}, [&](const Team& team) {
    bridge::RunMoeOutbound(team, moe->routes.routes(), moe->rows,
                           b.empty() ? nullptr : &moe->first.experts(), OutputRows(out),
                           moe->options, make_rows);
  });
  const at::Tensor lengths = NewTensor({std::ssize(counts)}, at::kLong);
  std::ranges::copy(counts, lengths.mutable_data_ptr<int64_t>());
  return {out, lengths};
}

at::Tensor MoeHomebound(const at::Tensor& y, const OptionalTensor& scales, OptionalText format,
                        int64_t depth, const at::Tensor& ids, const OptionalTensor& weights,
                        int64_t experts, at::TensorList b, const OptionalTensor& bias,
                        at::ScalarType dtype, const std::string& group_name) {
  const std::shared_ptr<Group> group = GroupNamed(group_name);
  at::Tensor out;
  const auto moe = group->Checked(b.empty() ? "moe_combine" : "grouped_matmul_alltoallv", [&] {
    auto checked = std::make_unique<MoeArguments>(y, Quantization{scales, format, depth}, ids,
                                                  weights, experts, "b", b, bias, dtype);
    TORCH_CHECK(y.dim() == 2, "the experts' rows have shape ", y.sizes(),
                "; they must be a matrix");
    out = NewTensor(checked->routes.TokensBy(checked->first.cols()), dtype);
    return checked;
  });
  const Routes& routes = moe->routes.routes();
  RunOperator(*group, {group_name}, [&](const Team& team) {
    b.empty() ? MoeCombine(team, routes, std::get<ConstMatrixView>(moe->rows), OutputRows(out),
                           moe->options)
              : GroupedMatmulAllToAllV(team, routes, moe->rows, moe->first.experts(),
                                       OutputRows(out), moe->options);
  });
  return out;
}

at::Tensor MoeFfnKernel(const at::Tensor& x, const OptionalTensor& scales, OptionalText format,
                        int64_t depth, const at::Tensor& ids, const at::Tensor& weights,
                        int64_t experts, at::TensorList gate_up, const OptionalTensor& gate_up_bias,
                        at::TensorList down, const OptionalTensor& down_bias,
                        std::string_view activation, at::ScalarType dtype,
                        const std::string& group_name, const OptionalTensor& /*order*/) {
  const std::shared_ptr<Group> group = GroupNamed(group_name);
  std::unique_ptr<ProjectionArgument> second;
  at::Tensor out;
  const auto moe = group->Checked("moe_ffn", [&] {
    GatingNamed(activation);
    auto checked =
        std::make_unique<MoeArguments>(x, Quantization{scales, format, depth}, ids, weights,
                                       experts, "w_gate_up", gate_up, gate_up_bias, dtype);
    checked->routes.CheckTokens(checked->input.sizes());
    TORCH_CHECK(checked->first.cols() % 2 == 0, "w_gate_up has ", checked->first.cols(),
                " columns; it needs as many for the gate as for up");
    second =
        std::make_unique<ProjectionArgument>("w_down", down, down_bias, checked->first.cols() / 2);
    out = NewTensor(checked->input.sizes(), dtype);
    return checked;
  });
  RunOperator(*group, {group_name}, [&](const Team& team) {
    MoeFfn(team, moe->routes.routes(), moe->rows, moe->first.experts(), second->experts(),
           OutputRows(out), GatingNamed(activation), moe->options);
  });
  return out;
}

SharedFfn PrepareSharedFfn(int64_t width, const at::Tensor& gate_up,
                           const OptionalTensor& gate_up_bias, const at::Tensor& down,
                           const OptionalTensor& down_bias, int64_t experts,
                           std::string_view activation, OptionalText format,
                           const std::string& group_name) {
  const auto first =
      std::make_shared<ProjectionArgument>("w_gate_up", gate_up, gate_up_bias, width);
  const auto second =
      std::make_shared<ProjectionArgument>("w_down", down, down_bias, first->cols() / 2);
  std::optional<Format> rounding;
  if (format) rounding = bridge::ParseActivationFormat("activations", *format);
  return [=, gating = GatingNamed(activation), kept = std::array{gate_up, down}](
             const at::Tensor& x, const at::Tensor& ids, const at::Tensor& weights,
             const at::Tensor& out) {
    const std::shared_ptr<Group> group = GroupNamed(group_name);
    const Place place = group->place();
    const auto share = ShardOfRows(x.size(0), place.size, place.rank);
    const auto own = [&](const at::Tensor& all) { return all.narrow(0, share.first, share.count); };
    const RoutesArgument routes(own(ids), own(weights), experts);
    at::Tensor rows = own(x);
    const at::Tensor sums = own(out);
    RunOperator(*group, {group_name}, [&](const Team& team) {
      MoeFfn(team, routes.routes(), InputRows(rows), first->experts(), second->experts(),
             OutputRows(sums), gating, {.executor = &TorchExecutor(), .activations = rounding});
    });
    if (place.size > 1) out.copy_(JoinShards(sums, x.size(0), group_name, place, 0));
  };
}

}  // namespace tileweave::adapter
