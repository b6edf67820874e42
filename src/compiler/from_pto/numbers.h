// What instructions do to one element, in `arith` and `math`.
#pragma once

#include "compiler/ir/dialect.h"
#include "compiler/tile/code.h"
#include "compute/tile_numbers.h"

namespace tileweave::pto::from_pto {

using tile::Num;

// An element as the tile dialect stores it, and as it is computed with.
Type Stored(Type element);
Type Wide(Type element);

// An integer at another width.
Num Resized(Num integer, Type type, bool is_unsigned);

// On wide elements. Null for a function that has no such form.
Num ScalarFunction(StringRef name, Element element, ArrayRef<Num> operands);
Num Comparison(StringRef mode, Element element, Num x, Num y);

// To a wide element that `to` holds exactly, or that is too large for it.
Num Converted(Num x, Type from, Type to, internal::Narrowing narrowing, Arch arch);

}  // namespace tileweave::pto::from_pto
