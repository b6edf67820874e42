#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "tileweave/dtype.h"
#include "tileweave/executor.h"
#include "tileweave/export.h"
#include "tileweave/format.h"
#include "tileweave/matrix.h"
#include "tileweave/quantized.h"

namespace tileweave {

namespace internal {
class Weight;
}

// How a PackedWeight stores its values.
using WeightFormat = Format;

// An immutable copy of a [K,N] weight, laid out for this CPU's kernels. Copies share the memory.
class TILEWEAVE_API PackedWeight {
 public:
  // Stores `b` in `format`, by default that of its own type. MX scales follow ScaleRule::kFloor.
  explicit PackedWeight(const ConstMatrixView& b,
                        std::optional<WeightFormat> format = std::nullopt);

  // Stores a weight that is quantized already, and so is given as [N,K]. No value changes. If it
  // was quantized in another `order`, as by GPTQ, its column i is row order[i] of the weight.
  explicit PackedWeight(const ConstQuantizedView& transposed, std::span<const int32_t> order = {});

  int64_t rows() const;
  int64_t cols() const;
  WeightFormat format() const;
  size_t bytes() const;

  // Writes the stored values to a [K,N] matrix.
  void Unpack(const MatrixView& out) const;

 private:
  friend class internal::Weight;
  std::shared_ptr<const internal::Weight> weight_;
};

// The `b` argument of a matmul: a PackedWeight, or a matrix that is read where it lies.
class WeightRef {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  WeightRef(const PackedWeight& packed) : packed_(&packed) {}
  WeightRef(const ConstMatrixView& view) : view_(view) {}
  WeightRef(const MatrixView& view) : view_(view) {}
  // NOLINTEND(google-explicit-constructor)

 private:
  friend class internal::Weight;
  explicit WeightRef(const internal::Weight* weight) : weight_(weight) {}

  const PackedWeight* packed_ = nullptr;
  const internal::Weight* weight_ = nullptr;
  ConstMatrixView view_;
};

struct MatmulOptions {
  // [1,N], added to every row in FP32 before the result is rounded.
  std::optional<ConstMatrixView> bias = std::nullopt;
  // Null means the calling thread for Matmul, and the rank's threads for a fused operator.
  Executor* executor = nullptr;
  // The type in which a fused operator's partial sums travel: kFp32, or kBf16 for half the bytes
  // and less accuracy. By default kFp32, or across hosts that of TILEWEAVE_WIRE.
  std::optional<DType> wire = std::nullopt;
  // Quantizes a floating-point `a` to this format first, as Quantize does by default.
  std::optional<Format> activations = std::nullopt;
};

// out [M,N] = a [M,K] · b [K,N] + bias. Each is FP32, BF16 or FP16, in any mix and with any
// strides. Sums are FP32. `out` must not overlap an input.
TILEWEAVE_API void Matmul(const ConstMatrixView& a, const WeightRef& b, const MatrixView& out,
                          const MatmulOptions& options = {});

// Quantized operands stand for what Dequantize gives. Q8 activations meet a weight of integer codes
// in integer dot products, which round less often and are faster; so do int8 ones with int8 or
// MXFP4.
TILEWEAVE_API void QuantizedMatmul(const ConstQuantizedView& a, const WeightRef& b,
                                   const MatrixView& out, const MatmulOptions& options = {});

}  // namespace tileweave
