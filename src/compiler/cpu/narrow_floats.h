// Conversions between lanes of FP32 and of floats with 8 bits or fewer.
#pragma once

#include "compiler/cpu/lanes.h"

namespace tileweave::pto {

bool IsNarrowFloat(Element element);

// Each code has a byte of its own, in FP4 too.
Ssa DecodeLanes(CodeBuilder& b, Ssa codes, Element element);
// Rounds to nearest and does not saturate, as the simulator does. There is none for FP4.
Ssa EncodeLanes(CodeBuilder& b, Ssa floats, Element element);

}  // namespace tileweave::pto
