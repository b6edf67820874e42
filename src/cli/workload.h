#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/arithmetic.h"
#include "base/buffer.h"
#include "ops/fused/cost_model.h"
#include "tileweave/tileweave.h"

namespace tileweave::cli {

// The first five are in the order of Collective.
enum class Operator {
  kAllGatherMatmul,
  kMatmulReduceScatter,
  kMatmulAllReduce,
  kAllToAllMatmul,
  kMatmulAllToAll,
  kAllToAllVGroupedMatmul,
  kGroupedMatmulAllToAllV,
  kMoeFfn
};

inline constexpr int kNumOperators = static_cast<int>(Operator::kMoeFfn) + 1;

// Those that take any shape.
inline constexpr std::array kOperators = {
    Operator::kAllGatherMatmul, Operator::kMatmulReduceScatter, Operator::kMatmulAllReduce};

std::string_view Name(Operator op);

// One rank's `a` is [m,k] and its `b` is [k,n]. In alltoall_matmul, `a` is [R·m,k/R]. In moe_ffn
// they are the tokens, the hidden size and the intermediate size.
struct Shape {
  int64_t m;
  int64_t k;
  int64_t n;

  bool operator==(const Shape&) const = default;
};

inline constexpr int64_t kMaxDimension = (int64_t{1} << 31) - 1;

// A row-major matrix that owns its memory.
class Matrix {
 public:
  Matrix(DType dtype, int64_t rows, int64_t cols);

  const MatrixView& view() const { return view_; }
  void* data() const { return view_.data; }
  size_t bytes() const { return buffer_.size(); }

 private:
  internal::Buffer buffer_;
  MatrixView view_;
};

// One fused operator on one shape.
struct Workload {
  Operator op;
  Shape shape;
  DType dtype;
  int ranks;
  std::optional<Format> weights = std::nullopt;  // By default `dtype`.
  std::optional<Format> activations = std::nullopt;
  int64_t experts = 0;  // Of all ranks.
  int64_t top_k = 0;

  bool IsMoe() const { return op >= Operator::kAllToAllVGroupedMatmul; }
  Format WeightFormat() const { return weights.value_or(internal::FormatOf(dtype)); }

  // Throws unless the shape suits the operator.
  void Check() const;

  // Of the product that each rank computes, and of the result that `rank` receives.
  int64_t ProductRows() const;
  int64_t ResultRows(int rank) const;
  int64_t ResultCols() const;

  double FlopsPerRank() const;

  // "matmul_allreduce M=8 K=64 N=32 fp32"
  std::string Describe() const;

  // As the operator describes it to the cost model.
  internal::CallShape AsCall(const Team& team) const;

  // Unless it is MoE.
  void RunFused(Team& team, const ConstMatrixView& a, const WeightRef& b,
                const MatrixView& out) const;
};

// Throws kOutOfMemory unless `bytes_per_rank` and the heaps fit in this machine.
void CheckFits(std::string_view what, double bytes_per_rank, int ranks, size_t heap_bytes);

}  // namespace tileweave::cli
