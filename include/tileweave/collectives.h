#pragma once

#include <cstddef>
#include <span>

#include "tileweave/dtype.h"
#include "tileweave/export.h"
#include "tileweave/format.h"
#include "tileweave/matrix.h"
#include "tileweave/reduce_op.h"
#include "tileweave/team.h"

// Collectives on ordinary memory of any size. Counts are in elements, and R is team.size(). Each
// returns when this rank's result is complete and its input may be reused. `in` and `out` must not
// overlap, except in the in-place form that a function describes.
namespace tileweave {

// in, out: [count]. In place: out == in. The result is bit-identical on all ranks.
TILEWEAVE_API void AllReduce(const Team& team, const void* in, void* out, size_t count, DType dtype,
                             ReduceOp op = ReduceOp::kSum);

// As AllReduce, but only `root` uses `out`.
TILEWEAVE_API void Reduce(const Team& team, const void* in, void* out, size_t count, DType dtype,
                          int root, ReduceOp op = ReduceOp::kSum);

// in: [R][count], out: [count]. In place: out is this rank's part of in.
TILEWEAVE_API void ReduceScatter(const Team& team, const void* in, void* out, size_t count,
                                 DType dtype, ReduceOp op = ReduceOp::kSum);

// in: [count], out: [R][count]. In place: in is this rank's part of out.
TILEWEAVE_API void AllGather(const Team& team, const void* in, void* out, size_t count,
                             DType dtype);

// As AllGather, but only `root` uses `out`.
TILEWEAVE_API void Gather(const Team& team, const void* in, void* out, size_t count, DType dtype,
                          int root);

// in: [R][count], used only by `root`; out: [count]. In place: out is the root's part of in.
TILEWEAVE_API void Scatter(const Team& team, const void* in, void* out, size_t count, DType dtype,
                           int root);

// data: [count], read on `root` and written elsewhere.
TILEWEAVE_API void Broadcast(const Team& team, void* data, size_t count, DType dtype, int root);

// in, out: [R][count]. Part r of in goes to rank r. In place: out == in.
TILEWEAVE_API void AllToAll(const Team& team, const void* in, void* out, size_t count, DType dtype);

// As AllToAll, with consecutive parts of the given lengths. in_counts[r] here must equal
// out_counts[this rank] on rank r.
TILEWEAVE_API void AllToAllV(const Team& team, const void* in, std::span<const size_t> in_counts,
                             void* out, std::span<const size_t> out_counts, DType dtype);

// AllGather of in [M,K], and AllToAll of in [R·M,K], to out [R·M,K]. Rows travel quantized to an
// int8 or MX format. This rank's own are rounded in the same way.
TILEWEAVE_API void QuantizedAllGather(const Team& team, const ConstMatrixView& in,
                                      const MatrixView& out, Format format);
TILEWEAVE_API void QuantizedAllToAll(const Team& team, const ConstMatrixView& in,
                                     const MatrixView& out, Format format);

// Between two ranks, messages arrive in order, and both must give the same count and type. Send may
// wait for the receiver, so ranks that exchange messages should use SendReceive. These are
// independent of the team's collectives. An error here fails the job.
TILEWEAVE_API void Send(const Team& team, const void* in, size_t count, DType dtype, int to);
TILEWEAVE_API void Receive(const Team& team, void* out, size_t count, DType dtype, int from);
TILEWEAVE_API void SendReceive(const Team& team, const void* in, size_t in_count, int to, void* out,
                               size_t out_count, int from, DType dtype);

}  // namespace tileweave
