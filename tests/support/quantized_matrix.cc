#include "support/quantized_matrix.h"

#include <cmath>
#include <cstring>
#include <string>

namespace tileweave::test {
namespace {

double ValueOfHiFloat8(int bits) {
  if (bits == 0x80) return NAN;
  std::string rest;
  for (int bit = 6; bit >= 0; --bit) rest += (bits >> bit & 1) != 0 ? '1' : '0';
  const auto take = [&](size_t count) {
    const int value = count == 0 ? 0 : std::stoi(rest.substr(0, count), nullptr, 2);
    rest.erase(0, count);
    return value;
  };
  const double sign = bits > 0x80 ? -1 : 1;
  if ((bits & 0x7F) == 0x6F) return sign * INFINITY;
  for (int width = 0; const std::string prefix : {"0001", "001", "01", "10", "11"}) {
    if (!rest.starts_with(prefix)) {
      ++width;
      continue;
    }
    take(prefix.size());
    const int direction = width > 0 && take(1) == 1 ? -1 : 1;
    const int exponent = width > 0 ? (1 << (width - 1)) + take(width - 1) : 0;
    const int digits = static_cast<int>(rest.size());
    return sign * std::ldexp(1 + std::ldexp(take(digits), -digits), direction * exponent);
  }
  return bits == 0 ? 0 : sign * std::ldexp(1, take(7) - 23);
}

}  // namespace

double ValueOfCode(int bits, Code code) {
  if (code == Code::kHiFloat8) return ValueOfHiFloat8(bits);
  if (code == Code::kE8M0) return bits == 255 ? NAN : std::ldexp(1, bits - 127);
  if (code == Code::kE2M1)
    return std::array{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0}[bits & 7] * (bits >= 8 ? -1 : 1);
  if (code == Code::kE5M2) return Decode16(static_cast<uint16_t>(bits << 8), DType::kFp16);
  const int exponent = bits >> 3 & 15;
  const double magnitude =
      exponent == 0 ? (bits & 7) / 512.0 : std::ldexp(8 + (bits & 7), exponent - 10);
  return (bits & 0x7F) == 0x7F ? NAN : magnitude * (bits >= 128 ? -1 : 1);
}

Code ElementsOf(Format format) {
  if (format == Format::kMxFp8) return Code::kE4M3;
  return format == Format::kMxFp4 ? Code::kE2M1 : Code::kE5M2;
}

QuantizedMatrix::QuantizedMatrix(int64_t rows, int64_t cols, Format format)
    : format_(format),
      rows_(rows),
      cols_(cols),
      code_stride_(CodeBytes(format, cols) + 3),
      scale_stride_(ScaleBytes(format, cols) + 1),
      codes_(rows * code_stride_, 0xFF),
      scales_(rows * scale_stride_, 0xFF) {}

QuantizedMatrix QuantizedMatrix::Random(int64_t rows, int64_t cols, Format format, uint64_t seed) {
  std::mt19937_64 random(seed);
  QuantizedMatrix matrix(rows, cols, format);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < ScaleBytes(format, cols); ++i)
      matrix.Scale(row, i) = 118 + random() % 12;
    if (format == Format::kInt8)
      matrix.SetInt8Scale(row, static_cast<float>(random() % 999 + 1) / 777);
    for (int64_t col = 0; col < cols;) {
      const int bits = static_cast<int>(random() % (format == Format::kMxFp4 ? 16 : 256));
      if (format == Format::kInt8 || std::isfinite(ValueOfCode(bits, ElementsOf(format))))
        matrix.SetCode(row, col++, bits);
    }
  }
  return matrix;
}

QuantizedMatrix QuantizedMatrix::Simple(int64_t rows, int64_t cols, Format format, uint64_t seed) {
  // The codes of 0, 1, -1 and 3.
  constexpr std::array<std::array<int, 4>, 4> kCodes = {
      {{0, 1, 0xFF, 3}, {0, 0x38, 0xB8, 0x44}, {0, 0x3C, 0xBC, 0x42}, {0, 2, 10, 5}}};
  const auto& codes = kCodes[static_cast<size_t>(format) - static_cast<size_t>(Format::kInt8)];
  std::mt19937_64 random(seed);
  QuantizedMatrix matrix(rows, cols, format);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < ScaleBytes(format, cols); ++i)
      matrix.Scale(row, i) = 126 + random() % 3;
    if (format == Format::kInt8)
      matrix.SetInt8Scale(row, Pick(std::array{0.5F, 1.0F, 2.0F}, random));
    for (int64_t col = 0; col < cols; ++col) matrix.SetCode(row, col, Pick(codes, random));
  }
  return matrix;
}

QuantizedView QuantizedMatrix::view() {
  return {format_, rows_, cols_, codes_.data(), code_stride_, scales_.data(), scale_stride_};
}

int QuantizedMatrix::CodeAt(int64_t row, int64_t col) const {
  if (format_ != Format::kMxFp4) return codes_[row * code_stride_ + col];
  return codes_[row * code_stride_ + col / 2] >> (col % 2 * 4) & 15;
}

void QuantizedMatrix::SetCode(int64_t row, int64_t col, int bits) {
  const bool nibbles = format_ == Format::kMxFp4;
  uint8_t& byte = codes_[row * code_stride_ + (nibbles ? col / 2 : col)];
  byte = nibbles ? (byte & 0xF0 >> (col % 2 * 4)) | bits << (col % 2 * 4) : bits;
}

void QuantizedMatrix::SetInt8Scale(int64_t row, float scale) {
  std::memcpy(&Scale(row, 0), &scale, sizeof(scale));
}

Dense QuantizedMatrix::Values() const {
  Dense values(rows_, cols_);
  for (int64_t row = 0; row < rows_; ++row) {
    const uint8_t* scales = &scales_[row * scale_stride_];
    float scale = 0;
    if (format_ == Format::kInt8) std::memcpy(&scale, scales, sizeof(scale));
    for (int64_t col = 0; col < cols_; ++col) {
      values.at(row, col) = format_ == Format::kInt8
                                ? static_cast<int8_t>(CodeAt(row, col)) * static_cast<double>(scale)
                                : ValueOfCode(CodeAt(row, col), ElementsOf(format_)) *
                                      ValueOfCode(scales[col / 32], Code::kE8M0);
    }
  }
  return values;
}

}  // namespace tileweave::test
