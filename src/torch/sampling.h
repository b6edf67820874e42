#pragma once

#include <pybind11/pybind11.h>

namespace tileweave::adapter {

// Defines the functions of bridge/sampling.h, for a row of an array of scores.
void DefineSampling(pybind11::module_& module);

}  // namespace tileweave::adapter
