#include <algorithm>
#include <cfenv>
#include <cfloat>
#include <cmath>
#include <utility>

#include "support/quantized_matrix.h"
#include "tileweave/matmul.h"

namespace tileweave::test {
namespace {

using enum Code;
using testing::ElementsAre;

std::vector<uint8_t> Encoded(const std::vector<float>& values, Code code, bool saturate = true) {
  std::vector<uint8_t> codes(values.size());
  Encode(values, code, codes, saturate);
  return codes;
}

bool SameValue(double x, double y) {
  return std::isnan(x) ? std::isnan(y) : x == y && std::signbit(x) == std::signbit(y);
}

// The finite values that are not negative, in ascending order, with their codes.
std::vector<std::pair<double, int>> Ladder(Code code) {
  std::vector<std::pair<double, int>> steps;
  for (int bits = 0; bits < (code == kE2M1 ? 8 : 128); ++bits) {
    if (std::isfinite(ValueOfCode(bits, code))) steps.emplace_back(ValueOfCode(bits, code), bits);
  }
  std::ranges::sort(steps);
  return steps;
}

// Saturating, by comparing distances.
double Nearest(double x, const std::vector<std::pair<double, int>>& ladder, Code code) {
  const auto above = std::ranges::upper_bound(ladder, std::pair(std::abs(x), 256));
  if (above == ladder.end()) return std::copysign(ladder.back().first, x);
  const double excess = 2 * std::abs(x) - above[-1].first - above->first;
  const bool up = excess > 0 || (excess == 0 && (code == kHiFloat8 || above->second % 2 == 0));
  const double magnitude = up ? above->first : above[-1].first;
  return magnitude == 0 && code == kHiFloat8 ? 0 : std::copysign(magnitude, x);
}

TEST(Codec, EveryCodeDecodes) {
  for (const Code code : {kE4M3, kE5M2, kE2M1, kHiFloat8, kE8M0}) {
    std::vector<uint8_t> codes(code == kE2M1 ? 16 : 256);
    for (size_t i = 0; i < codes.size(); ++i) codes[i] = i;
    std::vector<float> values(codes.size());
    Decode(codes, code, values);
    for (const uint8_t bits : codes) EXPECT_PRED2(SameValue, values[bits], ValueOfCode(bits, code));
  }
}

TEST(Codec, EveryValueAndMidpointAndTheirNeighboursRoundCorrectly) {
  for (const Code code : {kE4M3, kE5M2, kE2M1, kHiFloat8}) {
    const auto ladder = Ladder(code);
    std::vector<float> values = {FLT_MAX, INFINITY, -INFINITY, FLT_MIN};
    for (size_t i = 0; i < 2 * ladder.size() - 1; ++i) {
      const auto x = static_cast<float>((ladder[i / 2].first + ladder[(i + 1) / 2].first) / 2);
      for (const float near : {x, std::nextafter(x, 0.0F), std::nextafter(x, INFINITY)})
        values.insert(values.end(), {near, -near});
    }
    const std::vector<uint8_t> codes = Encoded(values, code);
    for (size_t i = 0; i < values.size(); ++i)
      ASSERT_PRED2(SameValue, ValueOfCode(codes[i], code), Nearest(values[i], ladder, code))
          << values[i];
  }
}

TEST(Codec, OverflowAndNan) {
  EXPECT_THAT(Encoded({464, 465, -INFINITY, NAN}, kE4M3, false),
              ElementsAre(0x7E, 0x7F, 0xFF, 0x7F));
  EXPECT_THAT(Encoded({61439, 61440, -INFINITY, NAN}, kE5M2, false),
              ElementsAre(0x7B, 0x7C, 0xFC, 0x7F));
  EXPECT_THAT(Encoded({40959, 40960, -1e30F, NAN}, kHiFloat8, false),
              ElementsAre(0x6E, 0x6F, 0xEF, 0x80));
  EXPECT_THAT(Encoded({100, -INFINITY, NAN}, kE2M1, false), ElementsAre(7, 15, 0));
  EXPECT_THAT(Encoded({NAN}, kE4M3), ElementsAre(0x7F));
  EXPECT_THAT(Encoded({0x1p-22F, 0x1p-15F, 0.5F, 1.125F, 256}, kHiFloat8),
              ElementsAre(0x01, 0x7E, 0x18, 0x09, 0x60));
}

QuantizedMatrix Quantized(const std::vector<float>& row, Format format,
                          ScaleRule rule = ScaleRule::kFloor) {
  QuantizedMatrix result(1, std::ssize(row), format);
  Quantize(ConstMatrixView::RowMajor(row.data(), DType::kFp32, 1, std::ssize(row)), result.view(),
           rule);
  return result;
}

void ExpectBlocksFollowTheRule(const std::vector<float>& row, Format format, ScaleRule rule) {
  const auto ladder = Ladder(ElementsOf(format));
  const Dense values = Quantized(row, format, rule).Values();
  for (size_t first = 0; first < row.size(); first += 32) {
    const std::span block = std::span(row).subspan(first, std::min<size_t>(32, row.size() - first));
    const double largest =
        std::abs(std::ranges::max(block, {}, [](float x) { return std::abs(x); }));
    double scale = 0x1p-127;
    const double limit = rule == ScaleRule::kRceil
                             ? ladder.back().first
                             : std::nextafter(std::exp2(std::ilogb(ladder.back().first) + 1), 0);
    while (largest > limit * scale) scale *= 2;
    for (size_t i = 0; i < block.size(); ++i)
      ASSERT_PRED2(SameValue, values.values[first + i],
                   Nearest(block[i] / scale, ladder, ElementsOf(format)) * scale);
  }
}

TEST(Quantize, BlocksOfEveryMagnitudeFollowTheirRule) {
  std::mt19937_64 random(3);
  std::normal_distribution<float> normal;
  for (int exponent = -150; exponent < 125; ++exponent) {
    std::vector<float> row(exponent == 0 ? 1100 : 1 + random() % 70);
    for (float& x : row) x = std::ldexp(normal(random), exponent - static_cast<int>(random() % 9));
    if (exponent % 5 == 0 && exponent > -110)
      row[0] = std::ldexp(Pick(std::array{6.0F, 7.0F, 7.9999995F}, random), exponent);
    for (const Format format : {Format::kMxFp8, Format::kMxFp8E5M2, Format::kMxFp4}) {
      ExpectBlocksFollowTheRule(row, format, ScaleRule::kFloor);
      ExpectBlocksFollowTheRule(row, format, ScaleRule::kRceil);
    }
  }
}

TEST(Quantize, ZerosInfinityAndNanAffectOnlyTheirBlock) {
  std::vector<float> row(99, 1);
  std::fill_n(row.begin(), 32, 0.0F);
  row[40] = -INFINITY;
  row[98] = NAN;
  for (const Format format : {Format::kMxFp8, Format::kMxFp8E5M2, Format::kMxFp4}) {
    QuantizedMatrix result = Quantized(row, format);
    EXPECT_THAT((std::array{result.Scale(0, 0), result.Scale(0, 1), result.Scale(0, 3)}),
                ElementsAre(0, 255, 255));
    std::vector<float> back(row.size());
    Dequantize(result.view(), MatrixView::RowMajor(back.data(), DType::kFp32, 1, 99));
    for (int i = 0; i < 99; ++i) EXPECT_PRED2(SameValue, back[i], i / 32 % 2 == 1 ? NAN : row[i]);
    EXPECT_EQ(result.CodeAt(0, 41), 0);
  }
  EXPECT_THAT(Quantized(row, Format::kInt8).Values().values, testing::Each(testing::IsNan()));
  EXPECT_THAT(Quantized({0, 0}, Format::kInt8).Values().values, ElementsAre(0, 0));
  EXPECT_THAT(Quantized({-254, 1, 3, 5.1F}, Format::kInt8).Values().values,
              ElementsAre(-254, 0, 4, 6));
}

// Rounds upwards, and flushes denormals on their way in and out.
class OddFloatMode {
 public:
  OddFloatMode() {
    std::fegetenv(&before_);
    std::fesetround(FE_UPWARD);
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#else
    __builtin_aarch64_set_fpcr(__builtin_aarch64_get_fpcr() | 1 << 24);
#endif
  }
  OddFloatMode(const OddFloatMode&) = delete;
  OddFloatMode& operator=(const OddFloatMode&) = delete;
  ~OddFloatMode() { std::fesetenv(&before_); }

 private:
  std::fenv_t before_{};
};

TEST(Quantize, TheFloatingPointModeChangesNothing) {
  const Dense normals = Normals(1, 160, DType::kFp32, 1);
  std::vector<float> row(160);
  for (int i = 0; i < 160; ++i)
    row[i] = static_cast<float>(std::ldexp(normals.values[i], i < 64 ? -130 : -(i % 20)));
  const auto run = [&] {
    std::vector<uint32_t> bits;
    for (const Format format : kQuantizedFormats) {
      std::array<uint32_t, 321> results{};
      const auto view = [&](int first, int rows, int cols) {
        return MatrixView::RowMajor(&results[first], DType::kFp32, rows, cols);
      };
      Dequantize(Quantized(row, format, ScaleRule::kRceil).view(), view(0, 1, 160));
      PackedWeight(ConstMatrixView::RowMajor(row.data(), DType::kFp32, 160, 1), format)
          .Unpack(view(160, 160, 1));
      const auto tail = ConstMatrixView::RowMajor(&row[64], DType::kFp32, 1, 96);
      Matmul(tail, PackedWeight(tail.Transposed(), format), view(320, 1, 1));
      bits.insert(bits.end(), results.begin(), results.end());
    }
    for (const uint8_t code : Encoded(row, kE4M3)) bits.push_back(code);
    return bits;
  };
  const std::vector<uint32_t> expected = run();
  const OddFloatMode odd;
  EXPECT_EQ(run(), expected);
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
}

TEST(Quantize, BadArgumentsAreNamed) {
  std::vector<float> values(64);
  std::vector<uint8_t> codes(64, 16);
  const auto floats = MatrixView::RowMajor(values.data(), DType::kFp32, 2, 32);
  const auto refused = [](const std::function<void()>& call, const std::string& part) {
    return Raises(call, ErrorKind::kInvalidArgument, {part});
  };
  EXPECT_TRUE(refused([&] { Encode(values, kE8M0, codes); }, "E8M0 cannot be encoded"));
  EXPECT_TRUE(refused([&] { Decode(codes, kE2M1, values); }, "a code is 16"));
  EXPECT_TRUE(
      refused([&] { Decode(codes, kE4M3, std::span(values).first(3)); }, "3 values and 64 codes"));
  EXPECT_TRUE(refused([&] { Quantize(floats, QuantizedMatrix(2, 33, Format::kInt8).view()); },
                      "to is [2,33]"));
  EXPECT_TRUE(refused(
      [&] {
        Dequantize(QuantizedView::RowMajor(codes.data(), nullptr, Format::kMxFp8, 2, 32), floats);
      },
      "from.scales"));
  EXPECT_TRUE(refused(
      [&] {
        Dequantize(QuantizedView::RowMajor(codes.data(), codes.data(), Format::kBf16, 2, 32),
                   floats);
      },
      "from is bf16"));
  EXPECT_TRUE(refused(
      [&] {
        Quantize(floats,
                 QuantizedView::RowMajor(values.data(), codes.data(), Format::kMxFp4, 2, 32));
      },
      "overlaps"));
}

}  // namespace
}  // namespace tileweave::test
