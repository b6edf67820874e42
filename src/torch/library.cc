// Declares torch.ops.tileweave. Shapes and gradients are in the Python package.
//
// `order` is never read or written. Declaring it as mutated makes torch.compile keep all calls that
// share it, in their order.
#include <torch/library.h>

#include "fused.h"
#include "moe.h"
#include "quantized.h"
#include "shards.h"
#include "weights.h"

namespace tileweave::adapter {
namespace {

using at::Tensor;
using bridge::Fused;

Place PlaceOf(int64_t rank, int64_t size) {
  return {static_cast<int>(rank), static_cast<int>(size)};
}

template <Fused kWhich, bool kKeepGathered = false, bool kPartialBias = false>
auto ShardedKernel(const Tensor& a, const Tensor& b, const OptionalTensor& bias,
                   const std::string& group_name, int64_t rank, int64_t size, int64_t dim,
                   const OptionalTensor& /*order*/) {
  auto results = FusedMatmul(
      a, b, bias, {kWhich, group_name, PlaceOf(rank, size), dim, kKeepGathered, kPartialBias});
  if constexpr (kKeepGathered) {
    return results;
  } else {
    return std::get<0>(std::move(results));
  }
}

template <bool kPartialBias>
Tensor AllReduceKernel(const Tensor& a, const Tensor& b, const OptionalTensor& bias,
                       const std::string& group_name, const OptionalTensor& /*order*/) {
  return std::get<0>(FusedMatmul(
      a, b, bias,
      {.which = Fused::kAllReduce, .group_name = group_name, .partial_bias = kPartialBias}));
}

// `which` names a fused operator, or is "matmul" for a local one.
Tensor QuantizedKernel(std::string_view which, const Tensor& a, const OptionalTensor& scales,
                       OptionalText format, int64_t depth, const Tensor& b,
                       const OptionalTensor& bias, at::ScalarType dtype,
                       const std::string& group_name, int64_t rank, int64_t size, int64_t dim,
                       const OptionalTensor& /*order*/) {
  if (which == "matmul") return LocalQuantizedMatmul(a, b, bias, {scales, format, depth}, dtype);
  FusedRequest request = {.which = FusedNamed(which),
                          .group_name = group_name,
                          .dim = dim,
                          .quantization = {scales, format, depth},
                          .dtype = dtype};
  if (request.which != Fused::kAllReduce) request.place = PlaceOf(rank, size);
  return std::get<0>(FusedMatmul(a, b, bias, request));
}

Tensor PiecesKernel(const Tensor& x, const std::string& group_name, int64_t rank, int64_t size,
                    int64_t dim, const OptionalTensor& /*order*/) {
  return TradePieces(x, group_name, PlaceOf(rank, size), dim);
}

Tensor TradeKernel(const Tensor& x, std::string_view format, bool gathers,
                   const std::string& group_name, int64_t rank, int64_t size, int64_t /*dim*/,
                   const OptionalTensor& /*order*/) {
  return TradeQuantized(x, format, gathers, group_name, PlaceOf(rank, size));
}

// Only its gradient communicates.
Tensor ReplicatedKernel(const Tensor& a, const Tensor& b, const OptionalTensor& bias,
                        const std::string& /*group_name*/, const OptionalTensor& /*order*/) {
  return LocalMatmul(a, b, bias, std::nullopt);
}

// The same here: `x` is rows of a parameter that other ranks hold too.
Tensor SharedKernel(const Tensor& x, int64_t /*first*/, int64_t /*total*/,
                    const std::string& /*group_name*/, const OptionalTensor& /*order*/) {
  return x.clone(at::MemoryFormat::Contiguous);
}

Tensor SumKernel(const Tensor& x, const std::string& group_name, const OptionalTensor& /*order*/) {
  return SumOverRanks(x, group_name);
}

Tensor JoinKernel(const Tensor& x, int64_t total, const std::string& group_name, int64_t rank,
                  int64_t size, int64_t dim, const OptionalTensor& /*order*/) {
  return JoinShards(x, total, group_name, PlaceOf(rank, size), dim);
}

void TokensKernel(const Tensor& ids, int64_t vocabulary, const std::string& group_name,
                  const OptionalTensor& /*order*/) {
  CheckTokens(ids, vocabulary, group_name);
}

// Sends only calls that need a gradient to Python, as the operator `_python_NAME`.
void AutogradKernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                    torch::jit::Stack* stack) {
  const auto needs_gradient = [](const c10::IValue& value) {
    if (!value.isTensor()) return false;
    const Tensor& tensor = value.toTensor();
    return tensor.defined() &&
           ((tensor.requires_grad() && at::GradMode::is_enabled()) || tensor._fw_grad(0).defined());
  };
  const auto tracked = [&](const c10::IValue& value) {
    return value.isList() ? std::ranges::any_of(value.toListRef(), needs_gradient)
                          : needs_gradient(value);
  };
  if (std::ranges::any_of(torch::jit::last(*stack, op.schema().arguments().size()), tracked)) {
    const std::string& name = op.schema().name();
    const std::string twin = "tileweave::_python_" + name.substr(name.rfind(':') + 1);
    return c10::Dispatcher::singleton().findSchemaOrThrow(twin.c_str(), "").callBoxed(stack);
  }
  const at::AutoDispatchBelowAutograd below;
  op.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
}

enum class Gradient : bool { kNone, kInPython };

template <auto kKernel>
void Define(torch::Library& library, const std::string& name, const std::string& signature,
            Gradient gradient = Gradient::kNone) {
  library.def((name + signature).c_str(), {at::Tag::pt2_compliant_tag});
  library.impl(name.c_str(), torch::dispatch(at::kCPU, TORCH_FN(kKernel)));
  if (gradient == Gradient::kNone) return;
  library.impl(name.c_str(),
               torch::dispatch(c10::DispatchKey::Autograd,
                               torch::CppFunction::makeFromBoxedFunction<&AutogradKernel>()));
}

}  // namespace

TORCH_LIBRARY(tileweave, library) {
  using enum Fused;
  constexpr Gradient kGrad = Gradient::kInPython;
  const std::string operands = "(Tensor a, Tensor b, Tensor? bias, ";
  const std::string group = "str group_name, Tensor(a!)? order=None) -> ";
  const std::string place =
      "str group_name, int group_rank, int group_size, int dim=-2, Tensor(a!)? order=None) -> ";

  Define<&ShardedKernel<kAllGather>>(library, "allgather_matmul", operands + place + "Tensor",
                                     kGrad);
  Define<&ShardedKernel<kReduceScatter>>(library, "matmul_reduce_scatter",
                                         operands + place + "Tensor", kGrad);
  Define<&AllReduceKernel<false>>(library, "matmul_allreduce", operands + group + "Tensor", kGrad);
  Define<&ShardedKernel<kAllToAllOfA>>(library, "alltoall_matmul", operands + place + "Tensor",
                                       kGrad);
  Define<&ShardedKernel<kAllToAllOfProduct>>(library, "matmul_alltoall",
                                             operands + place + "Tensor", kGrad);

  // The rest are private.
  const std::string input = "Tensor a, Tensor? scales, str? format, SymInt depth, ";
  const std::string projection =
      "int experts, Tensor[] b, Tensor? bias, ScalarType dtype, str group_name) -> ";
  Define<&QuantizedKernel>(
      library, "_quantized_matmul",
      "(str which, " + input + "Tensor b, Tensor? bias, ScalarType dtype, " + place + "Tensor",
      kGrad);
  Define<&MoeFfnKernel>(
      library, "_moe_ffn",
      "(" + input +
          "Tensor ids, Tensor weights, int experts, Tensor[] gate_up, Tensor? gate_up_bias, "
          "Tensor[] down, Tensor? down_bias, str activation, ScalarType dtype, " +
          group + "Tensor",
      kGrad);
  Define<&MoeOutbound>(library, "_moe_outbound",
                       "(" + input + "Tensor ids, " + projection + "(Tensor, Tensor)");
  Define<&MoeHomebound>(library, "_moe_homebound",
                        "(" + input + "Tensor ids, Tensor? weights, " + projection + "Tensor");
  Define<&PiecesKernel>(library, "_trade_pieces", "(Tensor x, " + place + "Tensor");
  Define<&TradeKernel>(library, "_trade_quantized",
                       "(Tensor x, str format, bool gathers, " + place + "Tensor", kGrad);
  Define<&QuantizeTensor>(library, "_quantize",
                          "(Tensor x, str format, bool rceil) -> (Tensor, Tensor)");
  Define<&DequantizeTensor>(
      library, "_dequantize",
      "(Tensor codes, Tensor scales, str format, SymInt depth, ScalarType dtype) -> Tensor");
  Define<&EncodeTensor>(library, "_encode", "(Tensor x, int code, bool saturate) -> Tensor");
  Define<&DecodeTensor>(library, "_decode", "(Tensor codes, int code) -> Tensor");
  Define<&PackCodes>(
      library, "_pack_codes",
      "(Tensor codes, Tensor scales, str format, SymInt rows, Tensor? rows_order) -> Tensor");
  Define<&UnpackOrder>(library, "_unpack_order", "(Tensor packed, SymInt rows) -> Tensor");
  Define<&UnpackCodes>(library, "_unpack_codes",
                       "(Tensor packed, str format, SymInt rows) -> (Tensor, Tensor)");
  Define<&ShardedKernel<kAllGather, true>>(library, "_allgather_and_matmul",
                                           operands + place + "(Tensor, Tensor)");
  Define<&ShardedKernel<kReduceScatter, false, true>>(library, "_addmm_reduce_scatter",
                                                      operands + place + "Tensor");
  Define<&AllReduceKernel<true>>(library, "_addmm_allreduce", operands + group + "Tensor");
  Define<&LocalMatmul>(library, "_matmul", operands + "ScalarType? dtype=None) -> Tensor");
  Define<&ReplicatedKernel>(library, "_replicated_matmul", operands + group + "Tensor", kGrad);
  Define<&SharedKernel>(library, "_shared", "(Tensor x, int first, int total, " + group + "Tensor",
                        kGrad);
  Define<&SumKernel>(library, "_sum_over_ranks", "(Tensor x, " + group + "Tensor", kGrad);
  Define<&JoinKernel>(library, "_join_shards", "(Tensor x, SymInt total, " + place + "Tensor",
                      kGrad);
  Define<&TokensKernel>(library, "_check_tokens", "(Tensor ids, int vocabulary, " + group + "()");
  Define<&PackWeight>(library, "_pack_weight", "(Tensor b, str format) -> Tensor");
  Define<&UnpackWeight>(library, "_unpack_weight",
                        "(Tensor packed, SymInt rows, ScalarType dtype) -> Tensor");
  Define<&GatherColumns>(library, "_gather_columns",
                         "(Tensor packed, SymInt rows, Tensor index, ScalarType dtype) -> Tensor");
}

}  // namespace tileweave::adapter
