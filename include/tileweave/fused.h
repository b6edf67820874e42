#pragma once

#include <cstdint>
#include <optional>

#include "tileweave/export.h"
#include "tileweave/matmul.h"
#include "tileweave/matrix.h"
#include "tileweave/team.h"

// Collective matmuls. This rank's `a` is [M,K] and its `b` is [K,N], and R is team.size(). Types
// and strides are as for Matmul. Partial sums travel as FP32 by default, are added as ReduceOp
// describes, and are rounded once. A quantized `a` that travels does so as codes and scales.
namespace tileweave {

// out [R·M,N] = (every rank's a, stacked) · b + bias. Ranks must agree on M, K and the type of `a`.
// The stacked matrix [R·M,K] is built only if `gathered` is given.
TILEWEAVE_API void AllGatherMatmul(const Team& team, const ConstMatrixView& a, const WeightRef& b,
                                   const MatrixView& out, const MatmulOptions& options = {},
                                   const std::optional<MatrixView>& gathered = std::nullopt);
TILEWEAVE_API void QuantizedAllGatherMatmul(
    const Team& team, const ConstQuantizedView& a, const WeightRef& b, const MatrixView& out,
    const MatmulOptions& options = {}, const std::optional<MatrixView>& gathered = std::nullopt);

// out = this rank's rows of Σ a · b, plus this rank's bias. Ranks must agree on M, N and the types
// of `a` and `out`. `out` has ShardOfRows(M, R, rank).count rows.
TILEWEAVE_API void MatmulReduceScatter(const Team& team, const ConstMatrixView& a,
                                       const WeightRef& b, const MatrixView& out,
                                       const MatmulOptions& options = {});
TILEWEAVE_API void QuantizedMatmulReduceScatter(const Team& team, const ConstQuantizedView& a,
                                                const WeightRef& b, const MatrixView& out,
                                                const MatmulOptions& options = {});

// out [M,N] = Σ a · b + bias, bit-identical on all ranks. Ranks must agree on M, N and the types of
// `a` and `out`. The bias is added once: all ranks pass one or none does, and rank 0's is used.
TILEWEAVE_API void MatmulAllReduce(const Team& team, const ConstMatrixView& a, const WeightRef& b,
                                   const MatrixView& out, const MatmulOptions& options = {});
TILEWEAVE_API void QuantizedMatmulAllReduce(const Team& team, const ConstQuantizedView& a,
                                            const WeightRef& b, const MatrixView& out,
                                            const MatmulOptions& options = {});

// Here `a` is [R·M,K/R], and its r-th M rows go to rank r. out [M,N] = (what this rank gets, side
// by side in rank order) · b + bias. Ranks must agree on the shape and type of `a`.
TILEWEAVE_API void AllToAllMatmul(const Team& team, const FloatOrQuantized& a, const WeightRef& b,
                                  const MatrixView& out, const MatmulOptions& options = {});

// The r-th N/R columns of a · b + bias go to rank r. out [R·M,N/R] = what this rank gets, stacked
// in rank order. Ranks must agree on M, N and the type of `out`, in which the products travel.
TILEWEAVE_API void MatmulAllToAll(const Team& team, const FloatOrQuantized& a, const WeightRef& b,
                                  const MatrixView& out, const MatmulOptions& options = {});

struct RowShard {
  int64_t first;
  int64_t count;
};

// Consecutive shards, of which the first rows % ranks have one row more, as in torch.tensor_split.
TILEWEAVE_API RowShard ShardOfRows(int64_t rows, int ranks, int rank);

}  // namespace tileweave
