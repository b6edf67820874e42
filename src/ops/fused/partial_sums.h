#pragma once

#include <cstdint>

#include "base/arithmetic.h"
#include "base/function_ref.h"
#include "ops/fused/fused_call.h"

// Partial sums travel as dense row-major blocks of the wire type.
namespace tileweave::internal {

// The blocks in which to send [rows,cols] partial sums, at most `capacity` bytes at a time. They
// are wide if there is room for `min_rows` rows as well, since each block packs its A again.
BlockShape ChooseBlockShape(int64_t rows, int64_t cols, size_t capacity, int64_t min_rows);

// The same by a plan, for `sharers` such matrices that go out together.
BlockShape PlanBlockShape(int64_t rows, int64_t cols, size_t capacity, const RoundPlan& plan,
                          int sharers);

// Cuts `elements` of a dense block with rows of `cols` into pieces of single rows, and calls
// visit(row, columns, offset), `offset` being the piece's position within `elements`.
void ForEachRowPiece(Range elements, int64_t cols,
                     FunctionRef<void(int64_t, Range, int64_t)> visit);

// Every member's message in `round` holds `elements` of a block. Adds them in order, adds `bias`
// unless it is null, and rounds the result into the same elements of the block's place in
// fused.out.
void SumPartials(const FusedCall& fused, Round round, Range rows, Range cols, Range elements,
                 const float* bias);

}  // namespace tileweave::internal
