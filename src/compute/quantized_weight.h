#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/activations.h"
#include "compute/kernels/slivers.h"
#include "tileweave/executor.h"

namespace tileweave::internal {

// Column i of a weight as it was quantized is its row order[i]. Empty if they are the same.
using RowOrder = std::span<const int32_t>;

// The memory of a packed quantized weight, which is the same on every ISA: a cache line of flags,
// four planes of [K/kDepthBlock][N/kQuantizedCols] slivers, and its RowOrder. See
// kernels/slivers.h.
class QuantizedWeight {
 public:
  QuantizedWeight(const std::byte* memory, int64_t depth, int64_t cols, Format format);

  static size_t Bytes(int64_t depth, int64_t cols, Format format, bool ordered);

  // `transposed` is [N,K], and is floating-point or has this format.
  static void Pack(const Activations& transposed, Format format, RowOrder order, std::byte* memory,
                   Executor* executor);

  // As kInt8 with scales of 1, from [K,N] bytes whose rows are `stride` apart.
  static void PackBytes(const std::byte* b, int64_t stride, int64_t depth, int64_t cols,
                        std::byte* memory);

  // Row i of `out` becomes column `first` + i: its values, or its codes in the order that they
  // have.
  void Unpack(int64_t first, const MutableActivations& out) const;

  bool regular() const { return memory_[kRegularFlag] != std::byte{0}; }
  RowOrder order() const;

  // The panel that holds column `col` of the depth block that starts at `k`. Its rows are in the
  // stored order.
  QuantizedPanel Panel(int64_t k, int64_t col) const;

  // Writes the FP32 panel at (k, col).
  void Widen(int64_t k, int64_t col, PanelScales& scratch, float* out) const;

 private:
  class Column;

  static constexpr int kRegularFlag = 0;
  static constexpr int kOrderedFlag = 1;

  // Returns whether those columns are regular.
  bool PackPanels(const Activations& transposed, Range panels) const;

  // Copies a column into the slivers, or out of them.
  template <bool kInto>
  void Move(int64_t col, Column& column) const;

  const std::byte* memory_;
  int64_t depth_;
  int64_t cols_;
  Format format_;
  int64_t plane_bytes_;
};

}  // namespace tileweave::internal
