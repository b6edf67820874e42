#pragma once

#include "compiler/ir/ops.h"

namespace tileweave::pto {

// Whether different indices name different elements: that is declared, or in some order each stride
// steps over all that the dimension before it spans.
bool IsOneToOne(MakeViewOp view);

}  // namespace tileweave::pto
