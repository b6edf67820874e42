#pragma once

#include <cstdint>
#include <vector>

#include "ops/dense_rows.h"
#include "ops/moe/routing.h"
#include "ops/parts/part_exchange.h"
#include "tileweave/executor.h"

// A token's way to its experts' ranks, and that of their sums back. This rank's own tokens stay
// put.
namespace tileweave::internal {

// A row for each of this rank's tokens on each other rank, and one for each guest here.
class TravellingRows {
 public:
  TravellingRows(const Call& call, const Routing& routing, Format format, int64_t cols);

  MutableActivations Visitor(int member, int64_t index) const {
    return visitors_.view().Rows(starts_[member] + index, 1);
  }
  const MutableActivations& guests() const { return guests_.view(); }

  // Nothing is sent until it is released.
  PartExchange Exchange(Call& call, bool homeward) const;

 private:
  const Routing& routing_;
  std::vector<int64_t> starts_;
  DenseRows visitors_;
  DenseRows guests_;
};

class Outbound {
 public:
  // Starts sending the tokens.
  Outbound(Call& call, const Routing& routing, const Activations& tokens, Executor& executor);

  PartExchange& exchange() { return exchange_; }

  // One from another rank is there once the exchange has finished.
  Activations Guest(int64_t guest) const;

 private:
  Activations tokens_;
  Range own_guests_;
  std::span<const int64_t> own_tokens_;
  TravellingRows rows_;
  PartExchange exchange_;
};

class Homebound {
 public:
  // Starts each guest's sum at zero.
  Homebound(Call& call, const Routing& routing, int64_t cols, DType wire, Executor& executor);

  // Adds weight · (values + bias) to the sum of a row's guest, from column `col` on. `values` is
  // one dense FP32 row. Threads may add to different guests or columns at once.
  void Add(int64_t row, int64_t col, const ConstMatrixView& values, const float* bias) const;

  // Fetches what such a call will write. Guests' sums lie where no hardware prefetcher looks.
  void Prefetch(int64_t row, Range cols) const;

  // The sums of the other ranks' tokens are complete. Starts sending them.
  void Depart();
  PartExchange& exchange() { return exchange_; }

  // After Depart, and once all sums are complete: waits for the ranks' sums, and adds them up.
  void Finish(const MatrixView& out);

 private:
  Call& call_;
  const Routing& routing_;
  Executor& executor_;
  TravellingRows rows_;
  DenseRows wide_;  // Only if the wire is narrower.
  MatrixView sums_;
  PartExchange exchange_;
};

}  // namespace tileweave::internal
