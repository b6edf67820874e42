#include <bit>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "base/half.h"
#include "compute/isa.h"
#include "support/test_matrix.h"

namespace tileweave::test {
namespace {

// CTest runs this program once for each TILEWEAVE_ISA, and reads this status as "skipped".
class SkipIfUnsupported : public testing::Environment {
  void SetUp() override {
    if (Raises([] { internal::ActiveIsa(); }, ErrorKind::kInvalidArgument, {"this CPU can run"}))
      std::exit(77);
  }
};
const testing::Environment* const kSkip = testing::AddGlobalTestEnvironment(new SkipIfUnsupported);

bool Same(double x, double y) {
  return std::isnan(x) ? std::isnan(y) : x == y && std::signbit(x) == std::signbit(y);
}

template <typename T>
MatrixView Flat(std::vector<T>& values, DType dtype) {
  return MatrixView::RowMajor(values.data(), dtype, 1, std::ssize(values));
}

TEST(Convert, WidensEveryCode) {
  std::vector<uint16_t> codes(1 << 16);
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = i;
  std::vector<float> wide(codes.size());
  for (const DType dtype : {DType::kBf16, DType::kFp16}) {
    CopyMatrix(Flat(codes, dtype), Flat(wide, DType::kFp32));
    const auto scalar = dtype == DType::kBf16 ? internal::Bf16ToFloat : internal::Fp16ToFloat;
    for (const uint16_t code : codes) {
      ASSERT_TRUE(Same(wide[code], Decode16(code, dtype))) << code;
      ASSERT_TRUE(Same(scalar(code), Decode16(code, dtype))) << code;
    }
  }
}

TEST(Convert, RoundsToNearestEvenAtEveryBoundary) {
  for (const DType dtype : {DType::kBf16, DType::kFp16}) {
    std::vector<float> values = {65520, 65519.996F, std::numeric_limits<float>::max(),
                                 std::bit_cast<float>(0x7F800001),
                                 std::bit_cast<float>(0xFFFFFFFF)};
    for (int code = 0; code < 0xFFFF; ++code) {
      const auto middle =
          static_cast<float>((Decode16(code, dtype) + Decode16(code + 1, dtype)) / 2);
      values.insert(values.end(),
                    {static_cast<float>(Decode16(code, dtype)), middle,
                     std::nextafter(middle, -INFINITY), std::nextafter(middle, INFINITY)});
    }
    std::vector<uint16_t> narrow(values.size());
    CopyMatrix(Flat(values, DType::kFp32), Flat(narrow, dtype));
    const auto scalar = dtype == DType::kBf16 ? internal::FloatToBf16 : internal::FloatToFp16;
    for (size_t i = 0; i < values.size(); ++i) {
      ASSERT_TRUE(Same(Decode16(narrow[i], dtype), RoundTo(values[i], dtype))) << values[i];
      ASSERT_TRUE(Same(Decode16(scalar(values[i]), dtype), RoundTo(values[i], dtype))) << values[i];
    }
  }
}

TEST(Convert, CopiesBetweenAllLayoutsAndTypes) {
  std::mt19937_64 random(2);
  for (int i = 0; i < 300; ++i) {
    const DType from = Pick(kFloatTypes, random);
    const Dense values =
        Normals(static_cast<int64_t>(random() % 40), static_cast<int64_t>(random() % 70), from, i);
    const TestMatrix to(values.rows, values.cols, Pick(kFloatTypes, random),
                        Pick(kLayouts, random));
    CopyMatrix(TestMatrix(values, from, Pick(kLayouts, random)).view(), to.view());
    ASSERT_TRUE(to.Equals(values)) << i;
  }
}

TEST(Convert, StreamsAtAnyAlignment) {
  std::vector<uint8_t> from(400);
  for (size_t i = 0; i < from.size(); ++i) from[i] = i % 255 + 1;
  for (size_t offset = 0; offset < 64; ++offset) {
    for (const size_t bytes : {0, 1, 63, 64, 65, 300}) {
      std::vector<uint8_t> to(400);
      std::vector<uint8_t> expected(400);
      std::copy_n(&from[3], bytes, &expected[offset]);
      internal::ActiveIsa().vector->stream_copy(&to[offset], &from[3], bytes);
      ASSERT_EQ(to, expected);
    }
  }
}

}  // namespace
}  // namespace tileweave::test
