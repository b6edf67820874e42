#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "support/test_matrix.h"
#include "tileweave/quantized.h"

namespace tileweave::test {

inline constexpr std::array kQuantizedFormats = {Format::kInt8, Format::kMxFp8, Format::kMxFp8E5M2,
                                                 Format::kMxFp4};

// The formats by their definitions, in float64 arithmetic.
double ValueOfCode(int bits, Code code);
Code ElementsOf(Format format);

// Quantized rows with a gap between them.
class QuantizedMatrix {
 public:
  QuantizedMatrix(int64_t rows, int64_t cols, Format format);

  // Any finite codes, under scales near 1.
  static QuantizedMatrix Random(int64_t rows, int64_t cols, Format format, uint64_t seed);
  // Multiples of 1/2 up to 6, whose products and sums are exact in FP32.
  static QuantizedMatrix Simple(int64_t rows, int64_t cols, Format format, uint64_t seed);

  QuantizedView view();
  int CodeAt(int64_t row, int64_t col) const;
  void SetCode(int64_t row, int64_t col, int bits);
  uint8_t& Scale(int64_t row, int64_t byte) { return scales_[row * scale_stride_ + byte]; }
  void SetInt8Scale(int64_t row, float scale);

  Dense Values() const;

 private:
  Format format_;
  int64_t rows_;
  int64_t cols_;
  int64_t code_stride_;
  int64_t scale_stride_;
  std::vector<uint8_t> codes_;
  std::vector<uint8_t> scales_;
};

}  // namespace tileweave::test
