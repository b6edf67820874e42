#pragma once

#include "compiler/ir/support.h"

namespace tileweave::pto {

// C++ for pto-isa, from a verified module whose tiles have addresses.
std::string EmitAscend(ModuleOp top);

}  // namespace tileweave::pto
