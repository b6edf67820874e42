#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/activations.h"
#include "compute/kernels/quantized.h"

namespace tileweave::internal {

// The memory of a packed int8 or MX weight, which is the same on every ISA: a cache line that says
// whether it is regular, the columns' scales if it is int8, and four planes of
// [K/kDepthBlock][N/kQuantizedCols] slivers. See kernels/quantized.h.
class QuantizedWeight {
 public:
  QuantizedWeight(const std::byte* memory, int64_t depth, int64_t cols, Format format);

  static size_t Bytes(int64_t depth, int64_t cols, Format format);

  // `transposed` is [N,K], and is floating-point or has this format.
  static void Pack(const Activations& transposed, Format format, std::byte* memory);

  // Row i of `out`, which is floating-point or has this format, becomes column `first` + i.
  void Unpack(int64_t first, const MutableActivations& out) const;

  bool regular() const { return memory_[0] != std::byte{0}; }

  // The panel that holds column `col` of the depth block that starts at `k`.
  QuantizedPanel Panel(int64_t k, int64_t col) const;

  // Writes the FP32 panel at (k, col).
  void Widen(int64_t k, int64_t col, float* out) const;

 private:
  // Calls move(offset, index) for each scale of a column's row, and for each of its words of codes.
  template <typename MoveScale, typename MoveWord>
  void ForEachPiece(int64_t col, const MoveScale& move_scale, const MoveWord& move_word) const;

  const std::byte* memory_;
  int64_t depth_;
  int64_t cols_;
  Format format_;
  int64_t plane_bytes_;
};

}  // namespace tileweave::internal
