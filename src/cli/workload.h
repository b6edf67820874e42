#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/arithmetic.h"
#include "base/buffer.h"
#include "ops/cost_model.h"
#include "tileweave/tileweave.h"

namespace tileweave::cli {

enum class Operator { kAllGatherMatmul, kMatmulReduceScatter, kMatmulAllReduce };

inline constexpr std::array kOperators = {
    Operator::kAllGatherMatmul, Operator::kMatmulReduceScatter, Operator::kMatmulAllReduce};

std::string_view Name(Operator op);

// One rank's `a` is [m,k] and its `b` is [k,n].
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

  // Of the product that each rank computes, and of the result that `rank` receives.
  int64_t ProductRows() const;
  int64_t ResultRows(int rank) const;

  double FlopsPerRank() const;

  // "matmul_allreduce M=8 K=64 N=32 fp32"
  std::string Describe() const;

  // As the operator describes it to the cost model.
  internal::CallShape AsCall(const Team& team) const;

  void RunFused(Team& team, const ConstMatrixView& a, const WeightRef& b,
                const MatrixView& out) const;
};

// Throws kOutOfMemory unless `bytes_per_rank` and the heaps fit in this machine.
void CheckFits(std::string_view what, double bytes_per_rank, int ranks, size_t heap_bytes);

}  // namespace tileweave::cli
