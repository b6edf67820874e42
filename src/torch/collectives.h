#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <torch/csrc/distributed/c10d/Types.hpp>
#include <vector>

#include "group.h"
#include "tileweave/team.h"

// torch.distributed's collectives on tensors of any type and strides. Each function checks its
// arguments, and throws c10::Error or returns a plan to be run when the call's turn comes.
namespace tileweave::adapter {

struct Plan {
  std::vector<at::Tensor> outputs;
  std::function<void(const Team&)> run;
  bool writes = true;  // Whether this rank's `outputs` change.
};

using Tensors = std::vector<at::Tensor>;

// make(i) for each of the inputs, one after the other.
Plan PlanEach(const Tensors& inputs, const std::function<Plan(size_t)>& make);

Plan PlanBroadcast(Place place, const at::Tensor& tensor, int root);

// Without a root, an all-reduce, which may be of a sparse tensor.
Plan PlanReduce(const at::Tensor& tensor, const c10d::ReduceOp& op, std::optional<int> root);

// The parts are one tensor, or a list whose lengths may differ. Without a root, an all-gather.
Plan PlanGather(Place place, const at::Tensor& output, const at::Tensor& input,
                std::optional<int> root);
Plan PlanGather(Place place, const Tensors& outputs, const at::Tensor& input,
                std::optional<int> root);

Plan PlanScatter(Place place, const at::Tensor& output, const Tensors& inputs, int root);

Plan PlanReduceScatter(Place place, const at::Tensor& output, const at::Tensor& input,
                       const c10d::ReduceOp& op);
Plan PlanReduceScatter(Place place, const at::Tensor& output, const Tensors& inputs,
                       const c10d::ReduceOp& op);

// Splits count rows; none means equal parts.
Plan PlanAllToAll(Place place, const at::Tensor& output, const at::Tensor& input,
                  at::IntArrayRef output_splits, at::IntArrayRef input_splits);
Plan PlanAllToAll(Place place, const Tensors& outputs, const Tensors& inputs);

}  // namespace tileweave::adapter
