#pragma once

#include <gmock/gmock.h>

#include <array>
#include <cstdint>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "tileweave/error.h"
#include "tileweave/matrix.h"

namespace tileweave::test {

inline constexpr std::array kFloatTypes = {DType::kFp32, DType::kBf16, DType::kFp16};

// The formats by their definitions, in float64 arithmetic. They share nothing with the product.
double Decode16(uint16_t bits, DType dtype);
double RoundTo(double value, DType dtype);
double ReadElement(const void* address, DType dtype);
void WriteElement(void* address, DType dtype, double value);

// Row-major float64 values.
struct Dense {
  Dense(int64_t num_rows, int64_t num_cols) : rows(num_rows), cols(num_cols), values(rows * cols) {}

  double& at(int64_t row, int64_t col) { return values[row * cols + col]; }
  double at(int64_t row, int64_t col) const { return values[row * cols + col]; }

  Dense Rows(int64_t first, int64_t count) const;
  Dense Transposed() const;
  void Paste(const Dense& part, int64_t row, int64_t col);
  void AddProduct(const Dense& a, const Dense& b);
  void AddToEveryRow(const Dense& bias);

  int64_t rows;
  int64_t cols;
  std::vector<double> values;
};

// Integers from -3 to 3, whose products and sums are exact in FP32.
Dense SmallIntegers(int64_t rows, int64_t cols, uint64_t seed);
// Standard normal values, rounded to `dtype`.
Dense Normals(int64_t rows, int64_t cols, DType dtype, uint64_t seed);

enum class Layout { kRowMajor, kTransposed, kPadded, kPaddedTransposed, kSparse, kReversed };
inline constexpr std::array kLayouts = {Layout::kRowMajor, Layout::kTransposed,
                                        Layout::kPadded,   Layout::kPaddedTransposed,
                                        Layout::kSparse,   Layout::kReversed};

// A matrix amid bytes that read as NaN, so that stray reads and writes both show. The two dense
// layouts fill their allocation exactly, which leaves those to AddressSanitizer.
class TestMatrix {
 public:
  TestMatrix(int64_t rows, int64_t cols, DType dtype, Layout layout = Layout::kRowMajor);
  TestMatrix(const Dense& values, DType dtype, Layout layout = Layout::kRowMajor);

  const MatrixView& view() const { return view_; }
  Dense Values() const;

  // Each element is `expected`, rounded, and no byte around the elements has changed.
  testing::AssertionResult Equals(const Dense& expected) const;

  // Within the error of FP32 sums of `terms` standard normal products, and one rounding.
  testing::AssertionResult IsNear(const Dense& expected, int64_t terms) const;

 private:
  std::vector<uint8_t> storage_;
  MatrixView view_;
};

template <typename Container>
auto Pick(const Container& choices, std::mt19937_64& random) {
  return choices[random() % std::size(choices)];
}

// `call` throws an Error of this kind, whose message contains all the `parts`.
testing::AssertionResult Raises(const std::function<void()>& call, ErrorKind kind,
                                const std::vector<std::string>& parts);
testing::AssertionResult Matches(const Error& error, ErrorKind kind,
                                 const std::vector<std::string>& parts);

}  // namespace tileweave::test
