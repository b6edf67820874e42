#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "tileweave/export.h"
#include "tileweave/matmul.h"

// Packed weights as plain bytes, which a framework can hold in a tensor. The bytes say what they
// are, so that others, or those packed for a different CPU, are refused.
namespace tileweave::bridge {

// These throw, and call the argument `name`, unless `text` names a format for that use.
TILEWEAVE_API Format ParseWeightFormat(std::string_view name, std::string_view text);
TILEWEAVE_API Format ParseActivationFormat(std::string_view name, std::string_view text);

// A multiple of `cols`. If weights are to be `stacked`, also one of the cache line.
TILEWEAVE_API size_t PackedSize(int64_t rows, int64_t cols, Format format, bool stacked,
                                bool ordered);

// Memory that suits Pack.
TILEWEAVE_API std::shared_ptr<std::byte> AllocatePacked(size_t bytes);

// Fills PackedSize bytes from an [N,K] matrix, which is floating-point or has that format. The
// `order` is as for a PackedWeight.
TILEWEAVE_API void Pack(const FloatOrQuantized& transposed, Format format,
                        std::span<const int32_t> order, std::span<std::byte> bytes,
                        Executor* executor);

class TILEWEAVE_API PackedView {
 public:
  // Throws unless `bytes` came from Pack, for a [rows,cols] weight.
  PackedView(std::span<const std::byte> bytes, int64_t rows, int64_t cols);
  PackedView(const PackedView&) = delete;
  PackedView& operator=(const PackedView&) = delete;
  ~PackedView();

  WeightRef ref() const;
  void Unpack(const MatrixView& out) const;

  // Writes the codes and scales of a quantized weight, as [N,K].
  void Unpack(const QuantizedView& transposed) const;

  std::span<const int32_t> order() const;

  // Row i of `out` becomes column cols[i] of the weight.
  void GatherColumns(std::span<const int64_t> cols, const MatrixView& out) const;

 private:
  std::unique_ptr<const internal::Weight> weight_;
};

}  // namespace tileweave::bridge
