#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/dtype.h"
#include "tileweave/reduce_op.h"

// The contract between portable code and the per-ISA kernels.
//
// A *panel* holds up to kDepthBlock rows (values of k) of `panel_cols` columns of a weight. Its
// depth is padded to an even number and its columns to `panel_cols`, with zeros.
//   FP32, FP16: [depth][panel_cols], with the rows in the order of summation given below, so
//               that memory is read strictly forwards.
//   BF16:       [depth/2][panel_cols][2], so one 32-bit lane holds k and k+1 of a column.
//
// Every kernel sums in one order, so a result does not depend on which of them ran: each block
// of kDepthBlock starts from zero and takes k = 1, 0, 3, 2, ... (the order of VDPBF16PS), and
// the blocks' sums are added first to last.
namespace tileweave::internal {

// Long enough that loading and storing C costs about 1% of a microkernel call; short enough that
// a few hundred rows of A fit in L2, and that rounding error grows slowly with K.
inline constexpr int64_t kDepthBlock = 512;

// 6 rows of 4 vectors (32 registers) or of 2 (16 registers) leave room for B and a broadcast.
inline constexpr int kMicroRows = 6;
// A kernel that widens its weights needs more spare registers.
inline constexpr int kWideningMicroRows = 4;

// Every ISA's panel_cols divides this.
inline constexpr int64_t kMaxPanelCols = 64;

inline constexpr int64_t kPanelGroup = 4;
inline constexpr int kGroupedRows = 2;

// The most rows that the in-place kernels take.
inline constexpr int64_t kInPlaceRows = 4;

struct MicroTile {
  // [rows][kDepthBlock], zero-padded to an even depth. FP32, or BF16 for `dot`.
  const void* a = nullptr;
  const void* b = nullptr;  // One panel.
  float* c = nullptr;       // [rows][panel_cols]. Never read unless `accumulate`.
  int64_t depth = 0;        // Even.
  bool accumulate = false;  // C += A·B rather than C = A·B.
  // For every kPrefetchDepth values of k, the kernel prefetches the next `prefetch_lines` cache
  // lines from `prefetch`, and the next two of `prefetch_also`.
  const std::byte* prefetch = nullptr;
  int64_t prefetch_lines = 0;
  std::span<const void* const> prefetch_also = {};
};
inline constexpr int64_t kPrefetchDepth = 4;

using MicroKernel = void (*)(const MicroTile&);
using MicroKernels = std::array<MicroKernel, kMicroRows>;  // Indexed by rows - 1.

template <typename T>
using PerMatmulType = std::array<T, kNumMatmulTypes>;

struct GemmKernels {
  int64_t panel_cols;
  // By weight type. BF16 and FP16 stop at kWideningMicroRows.
  PerMatmulType<MicroKernels> multiply;
  // BF16 × BF16 on dot-product instructions; null if the ISA has none.
  MicroKernels dot;
  // Multiplies one or two rows by kPanelGroup panels that follow each other, as their sums do in C.
  // Their separate sums hide the latency of an addition, and DRAM gives more to several streams
  // than to one. By weight type and rows - 1; null where a panel is wide enough on its own.
  PerMatmulType<std::array<MicroKernel, kGroupedRows>> multiply_group;
  // Rewrites a panel as an FP32 panel.
  PerMatmulType<void (*)(const void* panel, int64_t depth, float* out)> widen;
  // Runs independent multiply-adds on registers, and returns how many FLOPs they were.
  double (*peak_loop)(int64_t iterations);
};

// A weight in the caller's memory, whose columns (`_rows` kernels) or rows (`_cols` kernels) are
// adjacent. `stride` is the other stride, in elements.
struct StridedWeight {
  const void* data;
  int64_t stride;
  int64_t depth;
  int64_t cols;
};

struct WeightKernels {
  // Writes cols / panel_cols whole panels, one after another. The depth is even.
  using Pack = void (*)(const StridedWeight& b, void* panels);
  // c [rows][cols] = a · b for any depth, with cols a multiple of panel_cols. `a` is FP32,
  // [rows][a_stride], zero-padded to a multiple of kDepthBlock. `scratch` is as large as `c`.
  using InPlace = void (*)(const float* a, int64_t a_stride, int64_t rows, const StridedWeight& b,
                           float* c, float* scratch);

  PerMatmulType<Pack> pack_rows;
  PerMatmulType<Pack> pack_cols;
  PerMatmulType<InPlace> in_place_rows;
  PerMatmulType<InPlace> in_place_cols;
};

// Rows with adjacent elements; strides count elements. `bias` may be null.
struct RowCopy {
  const void* from;
  int64_t from_stride;
  void* to;
  int64_t to_stride;
  int64_t rows;
  int64_t cols;
  const float* bias;
  bool claim_next = false;  // Also prefetch as many rows of `to` again, for writing.
};

inline constexpr size_t kNumReduceOps = static_cast<size_t>(ReduceOp::kXor) + 1;

struct VectorKernels {
  // out[i] = x[i] op y[i]. `out` may be `x` or `y`.
  using Combine = void (*)(const void* x, const void* y, void* out, int64_t count);

  // to = from + bias, by [from type][to type].
  PerMatmulType<PerMatmulType<void (*)(const RowCopy&)>> convert;
  // By [type][op]; null for BF16 and FP16. An average combines as a sum.
  std::array<std::array<Combine, kNumReduceOps>, kNumDTypes> combine;
  // memcpy that does not pull the destination into the cache.
  void (*stream_copy)(void* to, const void* from, size_t bytes);
  // out [count] = silu(gate) · up, and gpt-oss's form of that, from interleaved gate and up.
  void (*swiglu)(const float* gate, const float* up, int64_t count, float* out);
  void (*clamped_swiglu)(const float* gate_up, int64_t count, float* out);
  // to [count] += factor · (from + bias), with the product rounded. `bias` may be null.
  void (*add_scaled)(const float* from, const float* bias, float factor, int64_t count, float* to);
};

// The instruction sets that kernels are compiled for.
enum class Target { kScalar, kSse4, kAvx2, kAvx512, kNeon };

// Null if this build has no such target.
const GemmKernels* GemmKernelsFor(Target target, bool bf16_dot);
const WeightKernels* WeightKernelsFor(Target target);
const VectorKernels* VectorKernelsFor(Target target);

}  // namespace tileweave::internal
