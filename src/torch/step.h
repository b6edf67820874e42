#pragma once

#include <pybind11/pybind11.h>

namespace tileweave::adapter {

// Defines the class Step: a Program whose operands are tensors, and whose nodes may be operators.
void DefineStep(pybind11::module_& module);

}  // namespace tileweave::adapter
