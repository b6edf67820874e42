// A pto.subset is a subview that has valid what its source has valid of it.
#pragma once

#include "compiler/ir/ops.h"

namespace tileweave::pto {

// The parser leaves it on such a subview.
constexpr StringRef kSubsetAttr = "tileweave.subset";

// Of one axis. The source's valid extent, the offset and the result may be kDynamic.
int64_t SubsetValid(int64_t extent, int64_t valid, int64_t offset, int64_t size);

// Gives each the operands that compute its valid extents.
void SizeSubsets(ModuleOp top);

}  // namespace tileweave::pto
