#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "tileweave/export.h"
#include "tileweave/matmul.h"

// Packed weights as plain bytes, which a framework can hold in a tensor. The bytes say what they
// are, so that others, or those packed for a different CPU, are refused.
namespace tileweave::bridge {

// A multiple of `cols`.
TILEWEAVE_API size_t PackedSize(int64_t rows, int64_t cols, WeightFormat format);

struct PackedBytes {
  std::shared_ptr<std::byte> data;
  size_t size;
};

TILEWEAVE_API PackedBytes Pack(const ConstMatrixView& b, WeightFormat format);

class TILEWEAVE_API PackedView {
 public:
  // Throws unless `bytes` came from Pack, for a [rows,cols] weight.
  PackedView(std::span<const std::byte> bytes, int64_t rows, int64_t cols);
  PackedView(const PackedView&) = delete;
  PackedView& operator=(const PackedView&) = delete;
  ~PackedView();

  WeightRef ref() const;
  void Unpack(const MatrixView& out) const;

  // Row i of `out` becomes column cols[i] of the weight.
  void GatherColumns(std::span<const int64_t> cols, const MatrixView& out) const;

 private:
  std::unique_ptr<const internal::Weight> weight_;
};

}  // namespace tileweave::bridge
