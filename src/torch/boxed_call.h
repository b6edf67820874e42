#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <pybind11/pybind11.h>

#include <string>
#include <vector>

namespace tileweave::adapter {

// A call of any operator, whose results are copied to given tensors. It needs no GIL to run.
class BoxedCall {
 public:
  // A tensor is given as a tuple of itself, the axis that has the tokens or else -1, and how much
  // of that axis each takes. A result that is None is dropped.
  BoxedCall(const std::string& name, const std::string& overload, const pybind11::list& arguments,
            const pybind11::list& results);

  void Run(int64_t tokens);

 private:
  struct Operand {
    at::Tensor For(int64_t tokens) const;

    at::Tensor tensor;
    int64_t axis = -1;
    int64_t each = 0;
  };

  // Of these tensors, or of a list of them, or else this value.
  struct Argument {
    c10::IValue value;
    std::vector<Operand> operands;
  };

  static Operand OperandOf(pybind11::handle given);
  static Argument ArgumentOf(pybind11::handle given, const c10::TypePtr& type);
  void Narrow(int64_t tokens);

  c10::OperatorHandle op_;
  std::vector<Argument> arguments_;
  std::vector<Operand> results_;
  // For the last number of tokens.
  int64_t tokens_ = -1;
  torch::jit::Stack stack_;
  std::vector<at::Tensor> targets_;
};

}  // namespace tileweave::adapter
