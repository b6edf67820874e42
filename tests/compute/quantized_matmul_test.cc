#include <cmath>

#include "support/quantized_matrix.h"
#include "support/simple_executor.h"
#include "tileweave/matmul.h"

namespace tileweave::test {
namespace {

constexpr std::array<int64_t, 12> kSomeRows = {1, 1, 2, 3, 4, 5, 7, 8, 9, 13, 17, 30};
constexpr std::array<int64_t, 12> kSomeDepths = {0, 1, 7, 31, 32, 33, 96, 511, 512, 513, 545, 1090};
constexpr std::array<int64_t, 8> kSomeWidths = {0, 1, 15, 17, 63, 64, 65, 131};

TEST(QuantizedMatmul, EveryPairingIsExactOnSimpleValues) {
  std::mt19937_64 random(1);
  for (int turn = 0; turn < 160; ++turn) {
    const int64_t m = Pick(kSomeRows, random);
    const int64_t k = Pick(kSomeDepths, random);
    const int64_t n = Pick(kSomeWidths, random);
    SCOPED_TRACE(testing::Message() << m << " x " << k << " x " << n << ", turn " << turn);
    QuantizedMatrix a = QuantizedMatrix::Simple(m, k, kQuantizedFormats[turn % 4], random());
    QuantizedMatrix b = QuantizedMatrix::Simple(n, k, kQuantizedFormats[turn / 4 % 4], random());
    const TestMatrix bias(SmallIntegers(1, n, turn), Pick(kFloatTypes, random));
    Dense expected(m, n);
    expected.AddProduct(a.Values(), b.Values().Transposed());
    expected.AddToEveryRow(bias.Values());
    const TestMatrix plain_a(a.Values(), Pick(kFloatTypes, random), Pick(kLayouts, random));
    const TestMatrix plain_b(b.Values().Transposed(), Pick(kFloatTypes, random),
                             Pick(kLayouts, random));
    const PackedWeight packed(b.view());
    const TestMatrix out(m, n, Pick(kFloatTypes, random), Pick(kLayouts, random));
    if (turn % 5 == 0) {
      Matmul(plain_a.view(), packed, out.view(), {.bias = bias.view()});
    } else {
      QuantizedMatmul(a.view(), turn % 5 == 1 ? WeightRef(plain_b.view()) : WeightRef(packed),
                      out.view(), {.bias = bias.view()});
    }
    ASSERT_TRUE(out.Equals(expected));
  }
}

void ExpectSameValues(const Dense& actual, const Dense& expected) {
  for (size_t i = 0; i < expected.values.size(); ++i) {
    if (std::isnan(actual.values[i]) && std::isnan(expected.values[i])) continue;
    ASSERT_EQ(actual.values[i], expected.values[i]) << "element " << i;
  }
}

// The weight keeps its values, and its product has the bits of theirs in FP32.
void ExpectAsIfDequantized(const Dense& a, QuantizedMatrix& b) {
  const PackedWeight packed(b.view());
  const TestMatrix values(b.Values().Transposed(), DType::kFp32);
  const TestMatrix unpacked(packed.rows(), packed.cols(), DType::kFp32);
  packed.Unpack(unpacked.view());
  ExpectSameValues(unpacked.Values(), values.Values());
  const TestMatrix left(a, DType::kFp32);
  const TestMatrix out(a.rows, packed.cols(), DType::kFp32);
  const TestMatrix expected(a.rows, packed.cols(), DType::kFp32);
  Matmul(left.view(), packed, out.view());
  Matmul(left.view(), values.view(), expected.view());
  ExpectSameValues(out.Values(), expected.Values());
}

TEST(QuantizedMatmul, AnyCodesGiveTheBitsOfTheirValues) {
  std::mt19937_64 random(2);
  for (int turn = 0; turn < 64; ++turn) {
    const Format format = kQuantizedFormats[turn % 4];
    const int64_t k = Pick(kSomeDepths, random);
    SCOPED_TRACE(testing::Message() << Name(format) << ", turn " << turn);
    QuantizedMatrix b = QuantizedMatrix::Random(Pick(kSomeWidths, random), k, format, turn);
    Dense a = Normals(Pick(kSomeRows, random), k, DType::kFp32, turn);
    const int exponent = Pick(std::array{0, 0, 35, -36, 70, -70}, random);
    for (double& x : a.values) x = std::ldexp(x, exponent);
    ExpectAsIfDequantized(a, b);
  }
}

TEST(QuantizedMatmul, ExtremeScalesZeroBlocksAndSpecialCodes) {
  for (const Format format : kQuantizedFormats) {
    for (const int scale : {0, 2, 3, 90, 134, 135, 143, 160, 200, 254, 255}) {
      for (const int rows : {1, 9}) {
        SCOPED_TRACE(testing::Message()
                     << Name(format) << ", scale " << scale << ", rows " << rows);
        const Dense a = Normals(rows, 100, DType::kFp32, scale);
        QuantizedMatrix b = QuantizedMatrix::Random(3, 100, format, scale);
        if (format != Format::kInt8 && scale == 254) std::fill_n(&b.Scale(1, 0), 4, 254);
        const auto power = static_cast<float>(1.3 * ValueOfCode(scale, Code::kE8M0));
        format == Format::kInt8 ? b.SetInt8Scale(1, power) : void(b.Scale(1, 1) = scale);
        ExpectAsIfDequantized(a, b);
        for (int k = 32; k < 64; ++k) b.SetCode(1, k, 0);
        ExpectAsIfDequantized(a, b);
        if (format != Format::kMxFp4) b.SetCode(2, 99, scale % 2 == 0 ? 0x7F : 0xFC);
        ExpectAsIfDequantized(a, b);
      }
    }
  }
}

TEST(QuantizedMatmul, IntegerSumsAreExactAtTheEndsOfTheirRange) {
  for (const Format format : {Format::kInt8, Format::kMxFp4}) {
    for (const int rows : {2, 4, 11}) {
      const int64_t k = 2100;
      QuantizedMatrix a = QuantizedMatrix::Random(rows, k, Format::kInt8, rows);
      QuantizedMatrix b = QuantizedMatrix::Random(5, k, format, rows);
      for (int64_t i = 0; i < k; ++i) {
        a.SetCode(0, i, 0x80);
        a.SetCode(1, i, 0x7F);
        b.SetCode(0, i, format == Format::kInt8 ? 0x80 : 15);
        b.SetCode(1, i, format == Format::kInt8 ? 0x7F : 7);
      }
      for (int row = 0; row < rows; ++row) a.SetInt8Scale(row, 0.25F);
      for (int row = 0; row < 5; ++row)
        format == Format::kInt8 ? b.SetInt8Scale(row, 2)
                                : void(std::fill_n(&b.Scale(row, 0), 66, 125));
      Dense expected(rows, 5);
      expected.AddProduct(a.Values(), b.Values().Transposed());
      const TestMatrix out(rows, 5, DType::kFp32);
      QuantizedMatmul(a.view(), PackedWeight(b.view()), out.view());
      EXPECT_TRUE(out.Equals(expected)) << Name(format) << ", rows " << rows;
    }
  }
}

TEST(QuantizedMatmul, ASumThatWouldOverflowInt32DoesNot) {
  const std::vector<int8_t> codes(1 << 17, -128);
  const float scale = 1;
  const auto row = ConstQuantizedView::RowMajor(codes.data(), &scale, Format::kInt8, 1, 1 << 17);
  float out = 0;
  QuantizedMatmul(row, PackedWeight(row), MatrixView::RowMajor(&out, DType::kFp32, 1, 1));
  EXPECT_EQ(out, 0x1p31F);
}

TEST(QuantizedMatmul, OptionsQuantizeAsQuantizeDoesOnAnyThreads) {
  const TestMatrix a(Normals(37, 600, DType::kBf16, 1), DType::kBf16, Layout::kTransposed);
  const TestMatrix b(Normals(600, 200, DType::kFp32, 2), DType::kFp32);
  SimpleExecutor threads(3);
  for (const Format format : kQuantizedFormats) {
    QuantizedMatrix left(37, 600, format);
    QuantizedMatrix right(200, 600, format);
    Quantize(a.view(), left.view());
    Quantize(b.view().Transposed(), right.view());
    const PackedWeight packed(b.view(), format);
    EXPECT_EQ(packed.format(), format);
    const TestMatrix expected(37, 200, DType::kFp32);
    const TestMatrix out(37, 200, DType::kFp32);
    QuantizedMatmul(left.view(), PackedWeight(right.view()), expected.view());
    Matmul(a.view(), packed, out.view(), {.executor = &threads, .activations = format});
    EXPECT_TRUE(out.Equals(expected.Values())) << Name(format);
  }
}

}  // namespace
}  // namespace tileweave::test
