// What a file can declare about global memory, so that sync need not order all of it.
#pragma once

#include "compiler/ir/ops.h"

namespace tileweave::pto {

// On an argument: what the kernel writes through it is reached through no other argument, and the
// other way round. It is `restrict` in C.
constexpr StringRef kDistinctAttr = "llvm.noalias";

// On a make_tensor_view: different indices name different elements, whatever the strides are.
constexpr StringRef kOneToOneAttr = "tileweave.one_to_one";

inline bool IsDeclaredDistinct(BlockArgument argument) {
  auto function = dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp());
  return function && function.getArgAttr(argument.getArgNumber(), kDistinctAttr);
}

}  // namespace tileweave::pto
