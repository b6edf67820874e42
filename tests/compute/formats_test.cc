// Every row of the table of formats, on every row of the table of microkernels. The values of the
// codes are those of Dequantize, which the Python tests hold to the formats' makers.
#include <cmath>
#include <cstring>
#include <numeric>

#include "compute/formats/rows.h"
#include "compute/microkernels.h"
#include "support/simple_executor.h"
#include "support/test_matrix.h"
#include "tileweave/matmul.h"

namespace tileweave::test {
namespace {

std::vector<Format> FormatsWhere(const std::function<bool(const FormatTraits&)>& wanted) {
  std::vector<Format> formats;
  for (const FormatTraits& each : kFormats) {
    if (each.codes != CodeKind::kFloat && each.for_weights && wanted(each))
      formats.push_back(*FormatNamed(each.name));
  }
  return formats;
}

std::vector<Format> WeightFormats() {
  return FormatsWhere([](const FormatTraits& /*each*/) { return true; });
}
std::vector<Format> IntegerFormats() { return FormatsWhere(&FormatTraits::has_integer_codes); }

// Quantized rows, as a file has them.
class Blocks {
 public:
  Blocks(int64_t rows, int64_t cols, Format format)
      : format_(format),
        rows_(rows),
        cols_(cols),
        codes_(rows * CodeBytes(format, cols)),
        scales_(rows * ScaleBytes(format, cols)) {}

  Blocks(const Dense& values, Format format) : Blocks(values.rows, values.cols, format) {
    Quantize(TestMatrix(values, DType::kFp32).view(), view());
  }

  // Any finite codes, or else `code` throughout, under any scales of a moderate size.
  static Blocks Random(int64_t rows, int64_t cols, Format format, std::mt19937_64& random,
                       int code = -1) {
    const FormatTraits& traits = TraitsOf(format);
    const int mask = internal::IsFp8(traits.codes) ? 0xBF : (1 << traits.bits()) - 1;
    Blocks blocks(rows, cols, format);
    std::vector<uint8_t> codes(internal::PaddedCount(format, cols));
    std::vector<std::byte> records(CountBlocks(format, cols) * traits.record().size());
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < cols; ++i) codes[i] = (code < 0 ? random() : code) & mask;
      for (size_t at = 0; at < records.size(); at += traits.record().size())
        DrawRecord(traits, random, &records[at]);
      internal::WriteCodes(format, codes.data(), cols, blocks.Row(row).codes);
      internal::WriteRecords(records.data(), cols, blocks.Row(row));
    }
    return blocks;
  }

  QuantizedView view() {
    return QuantizedView::RowMajor(codes_.data(), scales_.data(), format_, rows_, cols_);
  }

  QuantizedView Row(int64_t row) {
    return QuantizedView::RowMajor(codes_.data() + row * CodeBytes(format_, cols_),
                                   scales_.data() + row * ScaleBytes(format_, cols_), format_, 1,
                                   cols_);
  }

  Dense Values() {
    const TestMatrix values(rows_, cols_, DType::kFp32);
    Dequantize(view(), values.view());
    return values.Values();
  }

 private:
  static void DrawRecord(const FormatTraits& traits, std::mt19937_64& random, std::byte* record) {
    for (float largest = 0; !(largest > 0.1F && largest < 10);) {
      std::generate_n(record, traits.record().size(), [&] { return std::byte(random()); });
      std::array<internal::Scale, internal::kMaxGroups> groups = {};
      internal::DecodeScales(traits.scales, record, groups.data());
      largest = 0;
      for (const auto [scale, offset] : groups)
        largest = std::abs(offset) < 200 ? std::max(std::abs(scale), largest) : INFINITY;
    }
  }

  Format format_;
  int64_t rows_;
  int64_t cols_;
  std::vector<uint8_t> codes_;
  std::vector<uint8_t> scales_;
};

Dense ProductOf(const Dense& a, const WeightRef& b, int64_t cols,
                const MatmulOptions& options = {}) {
  const TestMatrix out(a.rows, cols, DType::kFp32);
  Matmul(TestMatrix(a, DType::kFp32).view(), b, out.view(), options);
  return out.Values();
}

// Within the error of FP32 on the integer sums of a group, which is far below one wrong code. Where
// an offset cancels the codes, that error follows their `range`, and not the values.
void ExpectProductOfQ8(const Dense& actual, const Dense& a, const Dense& transposed,
                       double range = 1) {
  const Dense rounded = Blocks(a, Format::kQ8).Values();
  Dense expected(a.rows, transposed.rows);
  expected.AddProduct(rounded, transposed.Transposed());
  const auto norm = [](const Dense& row) {
    return std::sqrt(
        std::inner_product(row.values.begin(), row.values.end(), row.values.begin(), 0.0));
  };
  for (int64_t col = 0; col < expected.cols; ++col) {
    const double size = norm(transposed.Rows(col, 1)) + range;
    for (int64_t row = 0; row < expected.rows; ++row)
      ASSERT_NEAR(actual.at(row, col), expected.at(row, col), 0x1p-20 * size * norm(a.Rows(row, 1)))
          << "at " << row << ", " << col;
  }
}

TEST(Formats, APackedWeightKeepsItsValuesAndMultipliesAsThey) {
  std::mt19937_64 random(1);
  for (const Format format : WeightFormats()) {
    for (const int64_t rows : {1, 2, 3, 4, 9}) {
      const int64_t k = Pick(std::array{0, 1, 33, 256, 289, 545, 1030}, random);
      const int64_t n = Pick(std::array{1, 17, 65}, random);
      SCOPED_TRACE(testing::Message() << Name(format) << ": " << rows << " x " << k << " x " << n);
      Blocks b = Blocks::Random(n, k, format, random);
      const TestMatrix values(b.Values().Transposed(), DType::kFp32);
      const PackedWeight packed(b.view());
      const TestMatrix unpacked(k, n, DType::kFp32, Pick(kLayouts, random));
      packed.Unpack(unpacked.view());
      ASSERT_TRUE(unpacked.Equals(values.Values()));
      const Dense a = Normals(rows, k, DType::kFp32, random());
      ASSERT_EQ(ProductOf(a, packed, n).values, ProductOf(a, values.view(), n).values);
    }
  }
}

TEST(Formats, Q8ActivationsAreSummedExactlyAndAlikeInAnyBatch) {
  std::mt19937_64 random(2);
  SimpleExecutor threads(3);
  for (const Format format : IntegerFormats()) {
    ASSERT_EQ(internal::WorthwhileFormat(Format::kQ8, format, 1 << 20), Format::kQ8);
    for (const auto& [k, n] : {std::pair(Pick(std::array{7, 32, 289}, random), 131), {1060, 17}}) {
      SCOPED_TRACE(testing::Message() << Name(format) << ": " << k << " x " << n);
      Blocks b = Blocks::Random(n, k, format, random);
      const PackedWeight packed(b.view());
      const Dense a = Normals(13, k, DType::kFp32, random());
      const Dense all = ProductOf(a, packed, n, {.executor = &threads, .activations = Format::kQ8});
      ExpectProductOfQ8(all, a, b.Values());
      for (int64_t rows = 1; rows <= 6; ++rows) {
        ASSERT_EQ(ProductOf(a.Rows(rows, rows), packed, n, {.activations = Format::kQ8}).values,
                  all.Rows(rows, rows).values)
            << rows << " rows";
      }
    }
  }
}

TEST(Formats, NoIntegerSumOverflowsAtTheEndsOfItsRange) {
  std::mt19937_64 random(3);
  // Every pattern of four signs, since a kernel may keep parts of a sum apart.
  Dense a(16, 64);
  for (int64_t i = 0; i < a.rows * 64; ++i) a.values[i] = (i / 64 >> i % 4 & 1) != 0 ? 1 : -1;
  for (const Format format : IntegerFormats()) {
    const int half = 1 << (TraitsOf(format).bits() - 1);
    for (const int code : {0, half - 1, half, 2 * half - 1}) {
      SCOPED_TRACE(testing::Message() << Name(format) << ", code " << code);
      Blocks b = Blocks::Random(2, 64, format, random, code);
      for (const Dense& rows : {a.Rows(3, 1), a.Rows(11, 2), a.Rows(0, 4), a}) {
        ExpectProductOfQ8(ProductOf(rows, PackedWeight(b.view()), 2, {.activations = Format::kQ8}),
                          rows, b.Values(), 10 * half);
      }
    }
  }
}

TEST(Formats, NanAndInfinityReachTheResult) {
  std::mt19937_64 random(4);
  for (const Format format : WeightFormats()) {
    for (const std::optional<Format> activations : {std::optional(Format::kQ8), {}}) {
      SCOPED_TRACE(testing::Message() << Name(format) << (activations ? " by q8" : ""));
      Blocks b = Blocks::Random(3, 300, format, random);
      // The largest that a scale can be: NaN, or else so large that its values overflow.
      std::vector<std::byte> records(CountBlocks(format, 300) * TraitsOf(format).record().size(),
                                     std::byte{0xFF});
      internal::WriteRecords(records.data(), 300, b.Row(2));
      Dense a = Normals(3, 300, DType::kFp32, 1);
      a.at(0, 299) = NAN;
      a.at(1, 40) = -INFINITY;
      const Dense out = ProductOf(a, PackedWeight(b.view()), 3, {.activations = activations});
      for (int64_t i = 0; i < 9; ++i)
        EXPECT_EQ(std::isfinite(out.values[i]), i == 6 || i == 7) << i;
    }
  }
}

TEST(Formats, AWeightInAnotherOrderMeetsItsOwnRows) {
  std::mt19937_64 random(5);
  for (const Format format : FormatsWhere(
           [](const FormatTraits& each) { return each.scales == ScaleKind::kBf16AndZero; })) {
    Blocks b = Blocks::Random(70, 600, format, random);
    std::vector<int32_t> order(600);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random);
    const Dense stored = b.Values().Transposed();
    Dense a = SmallIntegers(7, 600, 1);
    for (double& x : a.values) x = x < 0 ? -1 : 1;  // The same in q8, in any order.
    Dense values(600, 70);
    Dense reordered(600, 7);
    for (int64_t k = 0; k < 600; ++k) {
      values.Paste(stored.Rows(k, 1), order[k], 0);
      for (int64_t row = 0; row < 7; ++row) reordered.at(k, row) = a.at(row, order[k]);
    }
    const PackedWeight packed(b.view(), order);
    const TestMatrix unpacked(600, 70, DType::kFp32);
    packed.Unpack(unpacked.view());
    EXPECT_TRUE(unpacked.Equals(values));
    EXPECT_EQ(ProductOf(a, packed, 70).values,
              ProductOf(reordered.Transposed(), PackedWeight(b.view()), 70).values);
    ExpectProductOfQ8(ProductOf(a, packed, 70, {.activations = Format::kQ8}),
                      reordered.Transposed(), b.Values());
    order[1] = order[0];
    EXPECT_TRUE(Raises([&] { PackedWeight(b.view(), order); }, ErrorKind::kInvalidArgument,
                       {"each of 0 to 599 once"}));
  }
}

double RelativeError(const Dense& values, const Dense& rounded) {
  double squares = 0;
  double misses = 0;
  for (size_t i = 0; i < values.values.size(); ++i) {
    squares += values.values[i] * values.values[i];
    misses += std::pow(values.values[i] - rounded.values[i], 2);
  }
  return std::sqrt(misses / squares);
}

TEST(Formats, ASearchRoundsBetterThanEvenStepsOverABlock) {
  for (const Format format :
       FormatsWhere([](const FormatTraits& each) { return each.rounding == Rounding::kSearch; })) {
    SCOPED_TRACE(Name(format));
    // The largest of 32 normal values is about 2.4, and a step's error has 1/12 of its square.
    const double even = 2.4 / (1 << (TraitsOf(format).bits() - 1)) / std::sqrt(12);
    for (const double size : {1.0, 0.02, 3000.0}) {
      Dense values = Normals(5, 777, DType::kFp32, 1);
      for (double& x : values.values) x = static_cast<float>(x * size);
      EXPECT_LT(RelativeError(values, Blocks(values, format).Values()), even) << size;
    }
    Dense special(5, 32);
    std::fill_n(&special.at(1, 0), 32, 0.75);
    special.at(2, 3) = NAN;
    special.at(3, 3) = -INFINITY;
    special.at(4, 3) = 1e20;
    const Dense rounded = Blocks(special, format).Values();
    EXPECT_EQ(rounded.Rows(0, 1).values, special.Rows(0, 1).values);
    EXPECT_LT(RelativeError(special.Rows(1, 1), rounded.Rows(1, 1)), 1e-3);
    for (int64_t row = 2; row < 5; ++row) EXPECT_TRUE(std::isnan(rounded.at(row, 3))) << row;
  }
}

TEST(Formats, AFormatIsRefusedWhereItDoesNotServe) {
  const TestMatrix x(Normals(32, 32, DType::kFp32, 1), DType::kFp32);
  const TestMatrix out(32, 32, DType::kFp32);
  const auto refuses = [](const std::function<void()>& call, const std::string& text) {
    return Raises(call, ErrorKind::kInvalidArgument, {text});
  };
  EXPECT_TRUE(refuses([&] { PackedWeight(x.view(), Format::kQ2_K); }, "read but never made"));
  EXPECT_TRUE(refuses([&] { PackedWeight(x.view(), Format::kQ8); }, "format is 'q8'"));
  EXPECT_TRUE(
      refuses([&] { Matmul(x.view(), x.view(), out.view(), {.activations = Format::kQ4_K}); },
              "activations is 'q4_k'"));
  Blocks a(x.Values(), Format::kQ8);
  static_cast<int8_t*>(a.Row(3).codes)[5] = -128;
  EXPECT_TRUE(refuses([&] { QuantizedMatmul(a.view(), x.view(), out.view()); }, "row 3 of a"));
}

}  // namespace
}  // namespace tileweave::test
