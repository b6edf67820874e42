#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "tileweave/export.h"
#include "tileweave/matmul.h"
#include "tileweave/quantized.h"
#include "tileweave/team.h"

// Mixture of experts. Every call is collective, and takes any number of tokens on each rank.
//
// A *slot* is one token's choice of one expert. The *rows* of a rank are the slots, of all ranks,
// that name one of its experts: sorted by expert, and then by rank, token and slot.
namespace tileweave {

// Where this rank's tokens go.
struct Routes {
  // Of all ranks, which must agree. Rank r holds ShardOfRows(experts, R, r).
  int64_t experts = 0;
  int64_t tokens = 0;
  int64_t top_k = 1;
  std::span<const int64_t> ids = {};    // [tokens][top_k]. A slot with -1 is left out.
  std::span<const float> weights = {};  // The same shape, or empty for all ones.
};

// One projection of each of this rank's experts.
struct Experts {
  std::span<const WeightRef> weights = {};               // Each [K,N].
  std::optional<ConstMatrixView> biases = std::nullopt;  // [experts,N]
};

enum class Gating : uint8_t {
  // silu(gate) · up. The gate's columns come first.
  kSwiGlu,
  // g · sigmoid(1.702 g) · (u + 1), with g = min(gate, 7) and u = clamp(up, -7, 7). Gate and up
  // columns alternate.
  kGptOss,
};

// As in MatmulOptions.
struct MoeOptions {
  Executor* executor = nullptr;
  std::optional<DType> wire = std::nullopt;
  std::optional<Format> activations = std::nullopt;
};

// How many rows each of this rank's experts has.
TILEWEAVE_API std::vector<int64_t> MoeCountRows(const Team& team, const Routes& routes);

// out [rows,H] = each row's token, from x [tokens,H]. A token goes to a rank once, however many of
// its experts are there. Ranks must agree on H and on the type of `x`.
TILEWEAVE_API void MoeDispatch(const Team& team, const Routes& routes, const FloatOrQuantized& x,
                               const MatrixView& out, const MoeOptions& options = {});

// out [tokens,H] = for each token, Σ weight · y [rows,H] over its slots. A rank adds up its own in
// FP32, in the order of experts, and the ranks' sums are added in rank order.
TILEWEAVE_API void MoeCombine(const Team& team, const Routes& routes, const ConstMatrixView& y,
                              const MatrixView& out, const MoeOptions& options = {});

// MoeDispatch of a [tokens,K], and each row times its expert: out is [rows,N].
TILEWEAVE_API void AllToAllVGroupedMatmul(const Team& team, const Routes& routes,
                                          const FloatOrQuantized& a, const Experts& b,
                                          const MatrixView& out, const MoeOptions& options = {});

// Each row of a [rows,K] times its expert, and MoeCombine: out is [tokens,N].
TILEWEAVE_API void GroupedMatmulAllToAllV(const Team& team, const Routes& routes,
                                          const FloatOrQuantized& a, const Experts& b,
                                          const MatrixView& out, const MoeOptions& options = {});

// out [tokens,H] = Σ weight · gating(x · gate_up) · down over each token's slots, with gate_up
// [H,2I] and down [I,H]. Nothing in between is rounded below FP32, except that int8 `activations`
// also apply to the input of an int8 or MXFP4 `down`.
TILEWEAVE_API void MoeFfn(const Team& team, const Routes& routes, const FloatOrQuantized& x,
                          const Experts& gate_up, const Experts& down, const MatrixView& out,
                          Gating gating = Gating::kSwiGlu, const MoeOptions& options = {});

}  // namespace tileweave
