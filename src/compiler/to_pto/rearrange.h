// The ops that move elements within vec. All pick them by computed indices: the instructions for
// windows of tiles need offsets of whole blocks, and those that sort leave ties and NaNs open.
#pragma once

#include "compiler/to_pto/vector_unit.h"

namespace tileweave::to_pto {

Vec Take(VectorUnit& unit, const Vec& source, const Vec& indices, const Shape& shape);
// The start and the step are for the rows, and for the columns.
Vec Slice(VectorUnit& unit, const Vec& source, ValueRange starts, ValueRange steps,
          const Shape& shape);
Vec Reshape(VectorUnit& unit, const Vec& source, const Shape& shape);
Vec Concat(VectorUnit& unit, const Vec& first, const Vec& second, int64_t axis, const Shape& shape);
Vec Scan(VectorUnit& unit, const Vec& source, Block& body);
Vec Sort(VectorUnit& unit, const Vec& keys);

}  // namespace tileweave::to_pto
