#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <vector>

#include "base/function_ref.h"
#include "cli/workload.h"

namespace tileweave::cli {

// Hands out copies of a weight in turn. There are enough that each has left the caches by its next
// turn, as a layer of a large model has.
template <typename Weight>
class Rotation {
 public:
  static constexpr size_t kBytes = size_t{192} << 20;

  Rotation(size_t bytes_each, internal::FunctionRef<Weight()> make) {
    const size_t copies = std::clamp<size_t>(kBytes / (bytes_each + 1) + 1, 1, 256);
    for (size_t i = 0; i < copies; ++i) copies_.push_back(make());
  }

  const Weight& Next() { return copies_[next_++ % copies_.size()]; }

 private:
  std::vector<Weight> copies_;
  size_t next_ = 0;
};

// The collective half of an unfused operator, on whole row-major matrices.
struct Communicator {
  std::function<void(const Matrix& in, const Matrix& out)> all_gather;
  // FP32 sums. `in` has R times the elements of `out`.
  std::function<void(const Matrix& in, const Matrix& out)> reduce_scatter;
  std::function<void(const Matrix& in_place)> all_reduce;
  std::function<void(const Matrix& in, const Matrix& out)> all_to_all = nullptr;
};

Communicator TileweaveCommunicator(Team& team);

// One rank's operands for timing a workload, and the ways to run it.
class FusedFixture {
 public:
  using Gemm = internal::FunctionRef<void(const ConstMatrixView& a, const MatrixView& out)>;

  static double BytesNeeded(const Workload& workload);

  FusedFixture(const Workload& workload, Runtime& runtime);

  void RunFused();

  // The same product with no communication.
  void RunGemmAlone();

  // A collective and a matmul, one after the other. By default the matmul is Tileweave's.
  void RunUnfused(const Communicator& communicator);
  void RunUnfused(const Communicator& communicator, Gemm gemm);

  const Matrix& b() const { return b_; }
  const Matrix& out() const { return out_; }

 private:
  void Multiply(const ConstMatrixView& a, const MatrixView& out);
  void Collect(const Communicator& communicator);
  void MultiplyAndReduce(const Communicator& communicator, Gemm gemm);

  Workload workload_;
  Runtime& runtime_;
  Matrix a_;
  Matrix b_;
  Rotation<PackedWeight> packed_;
  Matrix gathered_;  // The whole left operand, if that is not `a_`.
  Matrix pieces_;    // What an all-to-all receives or sends.
  Matrix product_;
  Matrix partial_;  // FP32, padded to a multiple of R rows.
  Matrix shard_;    // FP32
  Matrix out_;
};

}  // namespace tileweave::cli
