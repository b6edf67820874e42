#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "base/activations.h"
#include "base/arithmetic.h"
#include "base/buffer.h"
#include "compute/isa.h"
#include "compute/quantized_weight.h"
#include "tileweave/matmul.h"
#include "tileweave/matrix.h"

namespace tileweave::internal {

// Checks an argument of Weight::Pack, which it calls "b".
void CheckPacking(const Activations& transposed, Format format, RowOrder order);

// The B operand of the GEMM driver, which reads it as panels (see kernels/kernels.h).
//
// Packed, it is a QuantizedWeight, or [K/kDepthBlock][N/panel_cols] panels in the order in which
// the driver reads them. Otherwise it is a view of the caller's matrix, from which panels are made
// as they are needed.
class Weight {
 public:
  // Checks the argument, which it calls "b". Does not copy or own the data.
  explicit Weight(const WeightRef& ref);

  // A packed copy of a checked [N,K] matrix, which is floating-point or has that format.
  static std::shared_ptr<const Weight> Pack(const Activations& transposed, Format format,
                                            RowOrder order = {});

  // The same in memory of the caller: PackedBytes, aligned to a cache line.
  static size_t PackedBytes(int64_t depth, int64_t cols, Format format, bool ordered = false);
  static void PackInto(const Activations& transposed, Format format, std::byte* memory,
                       RowOrder order = {}, Executor* executor = nullptr);
  static Weight InMemory(const std::byte* memory, int64_t depth, int64_t cols, Format format);

  // For the public functions. It refers to this object, which must be packed.
  WeightRef Ref() const { return WeightRef(this); }

  int64_t depth() const { return view_.rows; }
  int64_t cols() const { return view_.cols; }
  Format format() const { return format_; }

  // Only if the format is.
  QuantizedWeight quantized() const { return {packed_, depth(), cols(), format_}; }

  RowOrder order() const { return IsQuantized(format_) ? quantized().order() : RowOrder(); }

  // The caller's matrix; nothing if the weight is packed.
  std::optional<ConstMatrixView> unpacked() const;

  size_t packed_bytes() const { return storage_.size(); }
  void Unpack(const MatrixView& out) const;

  // Writes one column to a [1,K] matrix. Only if packed.
  void UnpackColumn(int64_t col, const MatrixView& out) const;

  // The rest is for floating-point formats.
  DType dtype() const { return view_.dtype; }

  // The size of each panel of the depth block that starts at `k`.
  int64_t PanelBytes(int64_t k) const;

  // The panel at (k, col), which the panels of later columns follow. Only if packed.
  const std::byte* PackedPanel(int64_t k, int64_t col) const;

  // The panels of `columns` in that block, one after another. They are built in `scratch` if need
  // be.
  const std::byte* Panels(int64_t k, Range columns, Buffer& scratch) const;

 private:
  Weight() = default;

  ConstMatrixView view_;  // If packed, only the shape and type.
  Format format_ = Format::kFp32;
  bool is_packed_ = false;
  const std::byte* packed_ = nullptr;
  Buffer storage_;
};

}  // namespace tileweave::internal
