#pragma once

#include "compiler/to_pto/vector_unit.h"

namespace tileweave::to_pto {

// What a value of a scalar body is, for all elements at once: one of the two.
struct Lanes {
  Vec vec;
  Mask mask = nullptr;
};

// Runs the body of a map or a scan with an instruction, or a few, for each of its ops.
Lanes RunBody(VectorUnit& unit, Block& body, ArrayRef<Lanes> inputs, const Shape& shape);

// Such as "sum", for the instructions that reduce.
StringRef ReductionOf(Block& body);

}  // namespace tileweave::to_pto
