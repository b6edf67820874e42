#include "boxed_call.h"

#include <ATen/ScalarOps.h>
#include <torch/csrc/utils/pybind.h>

namespace tileweave::adapter {
namespace {

c10::TypePtr WithoutOptional(const c10::TypePtr& type) {
  const auto optional = type->cast<c10::OptionalType>();
  return optional ? optional->getElementType() : type;
}

c10::IValue ValueOf(pybind11::handle given, const c10::TypePtr& type) {
  if (given.is_none()) return {};
  if (pybind11::isinstance<pybind11::str>(given)) return given.cast<std::string>();
  if (type->kind() == c10::TypeKind::ListType) return given.cast<std::vector<int64_t>>();
  if (type->kind() == c10::TypeKind::FloatType) return given.cast<double>();
  if (type->kind() == c10::TypeKind::ScalarTypeType) return given.cast<at::ScalarType>();
  const at::Scalar number =
      pybind11::isinstance<pybind11::bool_>(given)  ? at::Scalar(given.cast<bool>())
      : pybind11::isinstance<pybind11::int_>(given) ? at::Scalar(given.cast<int64_t>())
                                                    : at::Scalar(given.cast<double>());
  if (type->kind() == c10::TypeKind::TensorType) return at::native::wrapped_scalar_tensor(number);
  return number;
}

}  // namespace

BoxedCall::BoxedCall(const std::string& name, const std::string& overload,
                     const pybind11::list& arguments, const pybind11::list& results)
    : op_(c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), overload.c_str())) {
  for (const c10::Argument& formal : op_.schema().arguments())
    arguments_.push_back(
        ArgumentOf(arguments[arguments_.size()], WithoutOptional(formal.real_type())));
  for (const pybind11::handle result : results) results_.push_back(OperandOf(result));
}

BoxedCall::Operand BoxedCall::OperandOf(pybind11::handle given) {
  if (given.is_none()) return {};
  const auto [tensor, axis, each] = given.cast<std::tuple<at::Tensor, int64_t, int64_t>>();
  return {tensor, axis, each};
}

BoxedCall::Argument BoxedCall::ArgumentOf(pybind11::handle given, const c10::TypePtr& type) {
  if (pybind11::isinstance<pybind11::tuple>(given)) return {at::Tensor(), {OperandOf(given)}};
  const bool has_plain_tensors = *type == *c10::ListType::ofTensors();
  if (!has_plain_tensors && *type != *c10::ListType::ofOptionalTensors())
    return {ValueOf(given, type), {}};
  Argument list = {c10::impl::GenericList(type->containedType(0)), {}};
  for (const pybind11::handle each : given) list.operands.push_back(OperandOf(each));
  return list;
}

at::Tensor BoxedCall::Operand::For(int64_t tokens) const {
  return axis < 0 ? tensor : tensor.narrow(axis, 0, tokens * each);
}

void BoxedCall::Narrow(int64_t tokens) {
  tokens_ = -1;
  stack_.clear();
  for (const auto& [value, operands] : arguments_) {
    if (operands.empty()) {
      stack_.push_back(value);
    } else if (value.isTensor()) {
      stack_.emplace_back(operands[0].For(tokens));
    } else {
      const c10::impl::GenericList list = value.toList().copy();
      for (const Operand& each : operands)
        list.push_back(each.tensor.defined() ? each.For(tokens) : c10::IValue());
      stack_.emplace_back(list);
    }
  }
  targets_.clear();
  for (const Operand& result : results_) targets_.push_back(result.For(tokens));
  tokens_ = tokens;
}

void BoxedCall::Run(int64_t tokens) {
  if (tokens != tokens_) Narrow(tokens);
  torch::jit::Stack stack = stack_;
  op_.callBoxed(stack);
  for (size_t i = 0; i < targets_.size(); ++i) {
    if (targets_[i].defined()) targets_[i].copy_(stack.at(i).toTensor());
  }
}

}  // namespace tileweave::adapter
