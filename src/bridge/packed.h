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

// Throws, and calls the argument `name`, unless `text` is a format's name.
TILEWEAVE_API Format ParseFormat(std::string_view name, std::string_view text);

// A multiple of `cols`. If weights are to be `stacked`, also one of the cache line.
TILEWEAVE_API size_t PackedSize(int64_t rows, int64_t cols, Format format, bool stacked);

// Memory that suits Pack.
TILEWEAVE_API std::shared_ptr<std::byte> AllocatePacked(size_t bytes);

// Fills PackedSize bytes from an [N,K] matrix, which is floating-point or has that format.
TILEWEAVE_API void Pack(const FloatOrQuantized& transposed, Format format,
                        std::span<std::byte> bytes);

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

  // Row i of `out` becomes column cols[i] of the weight.
  void GatherColumns(std::span<const int64_t> cols, const MatrixView& out) const;

 private:
  std::unique_ptr<const internal::Weight> weight_;
};

}  // namespace tileweave::bridge
