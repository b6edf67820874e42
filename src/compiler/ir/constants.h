// The values of integer arithmetic.
#pragma once

#include <optional>

#include "compiler/ir/support.h"

namespace tileweave::pto {

// An integer of `type` is held sign-extended, but an i1 as 0 or 1.
int64_t Wrap(int64_t value, Type type);

// The result of an integer op of the arith dialect. Null for any other op, and where the result is
// undefined, as in a division by zero.
std::optional<int64_t> Evaluate(Operation* op, ArrayRef<int64_t> operands);

// The value, if a few steps of arithmetic on constants give it. A null value has none.
std::optional<int64_t> ConstantOf(Value value);

// How often an scf.for runs, if that is constant.
std::optional<int64_t> TripCount(Operation* loop);

}  // namespace tileweave::pto
