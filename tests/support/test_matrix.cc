#include "support/test_matrix.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace tileweave::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Format {
  int fraction_bits;
  int bias;
};

Format FormatOf(DType dtype) {
  return dtype == DType::kFp16 ? Format{10, 15} : Format{dtype == DType::kBf16 ? 7 : 23, 127};
}

uint16_t Encode16(double value, DType dtype) {
  const auto [fraction_bits, bias] = FormatOf(dtype);
  const double size = std::abs(RoundTo(value, dtype));
  if (std::isnan(size)) return 0x7FFF;
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isinf(size)) return sign | (2 * bias + 1) << fraction_bits;
  const int exponent = std::max(std::ilogb(size), 1 - bias);
  const auto significand = static_cast<int>(std::ldexp(size, fraction_bits - exponent));
  return sign | (((exponent + bias - 1) << fraction_bits) + significand);
}

}  // namespace

double Decode16(uint16_t bits, DType dtype) {
  const auto [fraction_bits, bias] = FormatOf(dtype);
  const int field = (bits & 0x7FFF) >> fraction_bits;
  const int fraction = bits & ((1 << fraction_bits) - 1);
  double size = std::ldexp(fraction + (field > 0 ? 1 << fraction_bits : 0),
                           std::max(field, 1) - bias - fraction_bits);
  if (field == 2 * bias + 1) size = fraction == 0 ? kInfinity : std::nan("");
  return (bits & 0x8000) != 0 ? -size : size;
}

double RoundTo(double value, DType dtype) {
  if (!std::isfinite(value) || value == 0) return value;
  const auto [fraction_bits, bias] = FormatOf(dtype);
  const int unit = std::max(std::ilogb(value), 1 - bias) - fraction_bits;
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
  return std::abs(rounded) >= std::ldexp(1, bias + 1) ? std::copysign(kInfinity, value) : rounded;
}

double ReadElement(const void* address, DType dtype) {
  if (dtype == DType::kFp32) return *static_cast<const float*>(address);
  return Decode16(*static_cast<const uint16_t*>(address), dtype);
}

void WriteElement(void* address, DType dtype, double value) {
  if (dtype == DType::kFp32) {
    *static_cast<float*>(address) = static_cast<float>(value);
  } else {
    *static_cast<uint16_t*>(address) = Encode16(value, dtype);
  }
}

Dense Dense::Rows(int64_t first, int64_t count) const {
  Dense part(count, cols);
  std::copy_n(values.begin() + first * cols, count * cols, part.values.begin());
  return part;
}

// Sanitizers would spend most of a test's time here.
__attribute__((no_sanitize("address", "thread", "undefined"))) Dense Dense::Transposed() const {
  Dense other(cols, rows);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < cols; ++j) other.at(j, i) = at(i, j);
  }
  return other;
}

void Dense::Paste(const Dense& part, int64_t row, int64_t col) {
  for (int64_t i = 0; i < part.rows; ++i) {
    for (int64_t j = 0; j < part.cols; ++j) at(row + i, col + j) = part.at(i, j);
  }
}

void Dense::AddProduct(const Dense& a, const Dense& b) {
  double* sums = values.data();
  const double* left = a.values.data();
  const double* right = b.values.data();
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t k = 0; k < a.cols; ++k) {
      const double x = left[i * a.cols + k];
      for (int64_t j = 0; j < cols; ++j) sums[i * cols + j] += x * right[k * cols + j];
    }
  }
}

void Dense::AddToEveryRow(const Dense& bias) {
  for (int64_t i = 0; i < rows * cols; ++i) values[i] += bias.values[i % cols];
}

Dense SmallIntegers(int64_t rows, int64_t cols, uint64_t seed) {
  std::mt19937_64 random(seed);
  Dense matrix(rows, cols);
  for (double& value : matrix.values) value = static_cast<double>(random() % 7) - 3;
  return matrix;
}

Dense Normals(int64_t rows, int64_t cols, DType dtype, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::normal_distribution<double> normal;
  Dense matrix(rows, cols);
  for (double& value : matrix.values) value = RoundTo(normal(random), dtype);
  return matrix;
}

TestMatrix::TestMatrix(int64_t rows, int64_t cols, DType dtype, Layout layout)
    : view_(MatrixView::RowMajor(nullptr, dtype, rows, cols)) {
  int64_t margin = 3;  // An odd number of elements, so the data is aligned to nothing more.
  switch (layout) {
    case Layout::kRowMajor:
    case Layout::kTransposed:
      margin = 0;
      if (layout == Layout::kTransposed) view_ = {nullptr, dtype, rows, cols, 1, rows};
      break;
    case Layout::kPadded:
    case Layout::kReversed:
      view_.row_stride = cols + 5;
      break;
    case Layout::kPaddedTransposed:
      view_ = {nullptr, dtype, rows, cols, 1, rows + 1};
      break;
    case Layout::kSparse:
      view_ = {nullptr, dtype, rows, cols, 2 * cols + 1, 2};
      break;
  }
  const int64_t span =
      view_.empty() ? 0 : (rows - 1) * view_.row_stride + (cols - 1) * view_.col_stride + 1;
  storage_.assign((span + 2 * margin) * SizeOf(dtype), 0xFF);
  view_.data = storage_.data() + margin * SizeOf(dtype);
  if (layout != Layout::kReversed || view_.empty()) return;
  view_.data = view_.At(rows - 1, 0);
  view_.row_stride = -view_.row_stride;
}

TestMatrix::TestMatrix(const Dense& values, DType dtype, Layout layout)
    : TestMatrix(values.rows, values.cols, dtype, layout) {
  for (int64_t i = 0; i < values.rows; ++i) {
    for (int64_t j = 0; j < values.cols; ++j) WriteElement(view_.At(i, j), dtype, values.at(i, j));
  }
}

Dense TestMatrix::Values() const {
  Dense values(view_.rows, view_.cols);
  for (int64_t i = 0; i < view_.rows; ++i) {
    for (int64_t j = 0; j < view_.cols; ++j)
      values.at(i, j) = ReadElement(view_.At(i, j), view_.dtype);
  }
  return values;
}

testing::AssertionResult TestMatrix::Equals(const Dense& expected) const {
  if (expected.rows != view_.rows || expected.cols != view_.cols) {
    return testing::AssertionFailure() << "the shapes differ";
  }
  std::vector<uint8_t> rest = storage_;
  for (int64_t i = 0; i < view_.rows; ++i) {
    for (int64_t j = 0; j < view_.cols; ++j) {
      const auto* address = static_cast<const uint8_t*>(view_.At(i, j));
      const double value = ReadElement(address, view_.dtype);
      const double wanted = RoundTo(expected.at(i, j), view_.dtype);
      if (value != wanted && !(std::isnan(value) && std::isnan(wanted))) {
        return testing::AssertionFailure()
               << "[" << i << "," << j << "] is " << value << ", not " << wanted;
      }
      std::memset(&rest[address - storage_.data()], 0xFF, SizeOf(view_.dtype));
    }
  }
  if (std::ranges::count(rest, 0xFF) == std::ssize(rest)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "bytes outside the matrix were written";
}

testing::AssertionResult TestMatrix::IsNear(const Dense& expected, int64_t terms) const {
  const int fraction_bits = FormatOf(view_.dtype).fraction_bits;
  const int cap_bits = view_.dtype == DType::kFp32 ? 11 : std::min(fraction_bits, 8);
  const double cap = std::ldexp(terms >= 2048 ? 2 : 1, -cap_bits);
  // Each addition errs by up to 2^-24 of a sum near sqrt(terms), and the errors add like noise.
  const double summation = 8 * static_cast<double>(terms + 1) * 0x1p-24;
  const Dense values = Values();
  for (size_t i = 0; i < values.values.size(); ++i) {
    const double size = std::abs(expected.values[i]);
    const double tolerance =
        std::min(summation + std::ldexp(size, -fraction_bits - 1), cap * std::max(size, 1.0));
    if (std::abs(values.values[i] - expected.values[i]) <= tolerance) continue;
    return testing::AssertionFailure() << "element " << i << " is " << values.values[i] << ", not "
                                       << expected.values[i] << " within " << tolerance;
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult Matches(const Error& error, ErrorKind kind,
                                 const std::vector<std::string>& parts) {
  const std::string message = error.what();
  if (error.kind() != kind) {
    return testing::AssertionFailure()
           << "kind " << static_cast<int>(error.kind()) << ": " << message;
  }
  for (const std::string& part : parts) {
    if (message.find(part) != std::string::npos) continue;
    return testing::AssertionFailure() << "'" << part << "' is not in: " << message;
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult Raises(const std::function<void()>& call, ErrorKind kind,
                                const std::vector<std::string>& parts) {
  try {
    call();
  } catch (const Error& error) {
    return Matches(error, kind, parts);
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace tileweave::test
