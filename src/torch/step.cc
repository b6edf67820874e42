// A tensor that has rows for tokens is given with room for the most. `count` is as for a Program.
#include "step.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/csrc/utils/pybind.h>

#include <deque>

#include "agreement.h"
#include "boxed_call.h"
#include "bridge/program.h"
#include "executor.h"
#include "moe.h"
#include "quantized.h"
#include "registry.h"

namespace tileweave::adapter {
namespace {

using bridge::Program;
using OptionalString = std::optional<std::string>;
// b, bias and out
using TermTensors = std::tuple<at::Tensor, OptionalTensor, at::Tensor>;

std::optional<Format> ActivationsNamed(const OptionalString& name) {
  if (!name) return std::nullopt;
  return bridge::ParseActivationFormat("activations", *name);
}

class Step {
 public:
  void AddKernel(size_t count, std::vector<int64_t> words,
                 std::vector<std::pair<size_t, size_t>> patches, size_t work, int64_t cost) {
    program_.AddLaunch(count, {std::move(words), std::move(patches), work, cost});
  }

  void AddProducts(size_t count, const at::Tensor& a, const OptionalString& activations,
                   const std::vector<TermTensors>& given) {
    std::vector<Program::Term> terms;
    terms.reserve(given.size());
    for (const TermTensors& each : given) terms.push_back(TermOf(each, a.size(-1)));
    program_.AddProducts(count, Kept(a), ActivationsNamed(activations), std::move(terms));
  }

  void AddSummedProduct(size_t count, const at::Tensor& a, const OptionalString& activations,
                        const TermTensors& given, const std::string& group_name) {
    program_.Add(count, [group_name, group = std::weak_ptr(GroupNamed(group_name)), a = Kept(a),
                         format = ActivationsNamed(activations),
                         term = TermOf(given, a.size(-1))](int64_t rows, Executor& threads) {
      bridge::FusedOperands operands;
      operands.a = a.Slice(0, rows, 0, a.cols);
      operands.b = term.b;
      operands.out = term.out.Slice(0, rows, 0, term.out.cols);
      operands.options = {.bias = term.bias, .executor = &threads, .activations = format};
      const std::shared_ptr<Group> held = group.lock();
      RunOperator(*(held ? held : GroupNamed(group_name)), {group_name}, [&](const Team& team) {
        bridge::RunFused(team, bridge::Fused::kAllReduce, operands);
      });
    });
  }

  void AddExperts(size_t count, const at::Tensor& x, const at::Tensor& ids,
                  const at::Tensor& weights, const at::Tensor& out, const at::Tensor& gate_up,
                  const OptionalTensor& gate_up_bias, const at::Tensor& down,
                  const OptionalTensor& down_bias, int64_t experts, const std::string& gating,
                  const OptionalString& activations, const std::string& group_name) {
    const auto ffn = PrepareSharedFfn(x.size(-1), gate_up, gate_up_bias, down, down_bias, experts,
                                      gating, activations, group_name);
    program_.Add(count, [=](int64_t rows, Executor& /*threads*/) {
      ffn(x.narrow(0, 0, rows), ids.narrow(0, 0, rows), weights.narrow(0, 0, rows),
          out.narrow(0, 0, rows));
    });
  }

  void AddOperator(size_t count, const std::string& name, const std::string& overload,
                   const pybind11::list& arguments, const pybind11::list& results) {
    BoxedCall& call = calls_.emplace_back(name, overload, arguments, results);
    program_.Add(count, [&call](int64_t rows, Executor& /*threads*/) { call.Run(rows); });
  }

  std::optional<size_t> Run(const std::vector<int64_t>& variables, size_t first,
                            int64_t milliseconds) {
    const at::AutoDispatchBelowADInplaceOrView below;
    return program_.Run(variables, TorchExecutor(), first, std::chrono::milliseconds(milliseconds));
  }

 private:
  ConstMatrixView Kept(const at::Tensor& tensor) {
    at::Tensor& kept = tensors_.emplace_back(tensor);
    const ConstMatrixView rows = InputRows(kept);
    TORCH_CHECK(kept.is_same(tensor), "an operand of shape ", tensor.sizes(), " is no matrix");
    return rows;
  }

  Program::Term TermOf(const TermTensors& given, int64_t depth) {
    const auto& [b, bias, out] = given;
    return {weights_.emplace_back(tensors_.emplace_back(b), depth).ref(),
            bias ? std::optional(Kept(*bias)) : std::nullopt,
            OutputRows(tensors_.emplace_back(out))};
  }

  std::deque<at::Tensor> tensors_;
  std::deque<WeightArgument> weights_;
  std::deque<BoxedCall> calls_;
  Program program_;
};

}  // namespace

void DefineStep(pybind11::module_& module) {
  const pybind11::call_guard<pybind11::gil_scoped_release> released;
  pybind11::class_<Step>(module, "Step")
      .def(pybind11::init())
      .def("add_kernel", &Step::AddKernel)
      .def("add_products", &Step::AddProducts)
      .def("add_summed_product", &Step::AddSummedProduct, released)
      .def("add_experts", &Step::AddExperts)
      .def("add_operator", &Step::AddOperator)
      .def("run", &Step::Run, released);
}

}  // namespace tileweave::adapter
