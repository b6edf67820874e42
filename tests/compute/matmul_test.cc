#include "tileweave/matmul.h"

#include <cmath>

#include "compute/tile.h"
#include "support/simple_executor.h"
#include "support/test_matrix.h"

namespace tileweave::test {
namespace {

using internal::kDepthBlock;

// In the order of kFloatTypes.
constexpr std::array kFormats = {WeightFormat::kFp32, WeightFormat::kBf16, WeightFormat::kFp16};

Dense Product(const Dense& a, const Dense& b) {
  Dense product(a.rows, b.cols);
  product.AddProduct(a, b);
  return product;
}

// With types, layouts, packing and bias chosen by the seed.
void CheckExact(int64_t m, int64_t k, int64_t n, uint64_t seed) {
  SCOPED_TRACE(testing::Message() << m << " x " << k << " x " << n << ", seed " << seed);
  std::mt19937_64 random(seed);
  const auto store = [&](const Dense& values) {
    return TestMatrix(values, Pick(kFloatTypes, random), Pick(kLayouts, random));
  };
  const Dense a = SmallIntegers(m, k, random());
  const Dense b = SmallIntegers(k, n, random());
  const Dense bias = SmallIntegers(1, n, random());
  const TestMatrix stored_b = store(b);
  const TestMatrix stored_bias = store(bias);
  const TestMatrix out(m, n, Pick(kFloatTypes, random), Pick(kLayouts, random));
  Dense expected = Product(a, b);
  MatmulOptions options;
  if (random() % 2 == 0) {
    options.bias = stored_bias.view();
    expected.AddToEveryRow(bias);
  }
  if (random() % 2 == 0) {
    Matmul(store(a).view(), stored_b.view(), out.view(), options);
  } else {
    Matmul(store(a).view(), PackedWeight(stored_b.view(), Pick(kFormats, random)), out.view(),
           options);
  }
  ASSERT_TRUE(out.Equals(expected));
}

TEST(Matmul, IsExactAtEveryBlockEdge) {
  uint64_t seed = 0;
  for (const int64_t m : {0, 1, 2, 3, 4, 5, 6, 7, 11, 12, 13}) {
    for (const int64_t k : {0, 1, 2, 3, 5, 8, 9, 37}) {
      for (const int64_t n : {0, 1, 7, 15, 16, 17, 63, 64, 65, 131}) CheckExact(m, k, n, ++seed);
    }
  }
  for (const int64_t off : {-1, 0, 1}) {
    for (int repeat = 0; repeat < 6; ++repeat) {
      CheckExact(1 + 2 * repeat, kDepthBlock + off, 67, ++seed);
      CheckExact(1 + 3 * repeat, 2 * kDepthBlock + off, 64, ++seed);
    }
    CheckExact(internal::MaxTileRows() + off, kDepthBlock + 3, 19, ++seed);
    CheckExact(7, 6, 256 + off, ++seed);
    CheckExact(5, 3, internal::MaxTileCols(5) + off, ++seed);
    CheckExact(internal::MaxTileRows(), 2, internal::MaxTileCols(internal::MaxTileRows()) + off,
               ++seed);
  }
}

TEST(Matmul, IsAccurateOverALongSum) {
  constexpr int64_t kDepth = 16411;
  for (const DType dtype : kFloatTypes) {
    const Dense a = Normals(7, kDepth, dtype, 1);
    const Dense b = Normals(kDepth, 17, dtype, 2);
    const TestMatrix out(7, 17, dtype);
    Matmul(TestMatrix(a, dtype).view(), PackedWeight(TestMatrix(b, dtype).view()), out.view());
    EXPECT_TRUE(out.IsNear(Product(a, b), kDepth)) << Name(dtype);
  }
}

TEST(Matmul, BitsDependOnNeitherLayoutNorPackingNorBatch) {
  for (const DType dtype : kFloatTypes) {
    const TestMatrix a(Normals(14, kDepthBlock + 91, dtype, 1), dtype);
    const Dense b = Normals(a.view().cols, 70, dtype, 2);
    const TestMatrix whole(14, 70, DType::kFp32);
    Matmul(a.view(), PackedWeight(TestMatrix(b, dtype).view()), whole.view());
    for (const Layout layout : kLayouts) {
      const TestMatrix stored(b, dtype, layout);
      for (const int64_t rows : {1, 3, 5, 14}) {
        const TestMatrix out(rows, 70, DType::kFp32);
        Matmul(a.view().Rows(0, rows), stored.view(), out.view());
        EXPECT_TRUE(out.Equals(whole.Values().Rows(0, rows)))
            << Name(dtype) << ", layout " << static_cast<int>(layout) << ", rows " << rows;
      }
    }
  }
}

TEST(Matmul, BitsDoNotDependOnThreads) {
  for (const auto [m, n] : {std::array{1, 1500}, {50, 300}, {300, 40}}) {
    const TestMatrix a(Normals(m, 530, DType::kFp32, 1), DType::kFp32);
    const TestMatrix b(Normals(530, n, DType::kFp32, 2), DType::kFp32);
    const TestMatrix alone(m, n, DType::kFp32);
    Matmul(a.view(), b.view(), alone.view());
    for (const int threads : {2, 7}) {
      SimpleExecutor executor(threads);
      const TestMatrix out(m, n, DType::kFp32);
      Matmul(a.view(), b.view(), out.view(), {.executor = &executor});
      EXPECT_TRUE(out.Equals(alone.Values()));
      EXPECT_EQ(executor.most_tasks(), threads);
    }
  }
}

TEST(Matmul, TakesBroadcastOperands) {
  const TestMatrix source(SmallIntegers(1, 70, 1), DType::kBf16);
  for (const int64_t rows : {1, 9}) {
    for (const auto [row_stride, col_stride] : {std::array{0, 1}, {1, 0}, {0, 0}}) {
      const auto broadcast = [&, down = row_stride, across = col_stride](int64_t m, int64_t n) {
        return ConstMatrixView{source.view().data, DType::kBf16, m, n, down, across};
      };
      const auto values = [](const ConstMatrixView& view) {
        Dense dense(view.rows, view.cols);
        for (int64_t i = 0; i < view.rows * view.cols; ++i)
          dense.values[i] = ReadElement(view.At(i / view.cols, i % view.cols), view.dtype);
        return dense;
      };
      Dense expected = Product(values(broadcast(rows, 40)), values(broadcast(40, 70)));
      expected.AddToEveryRow(values(broadcast(1, 70)));
      const TestMatrix out(rows, 70, DType::kFp32);
      Matmul(broadcast(rows, 40), broadcast(40, 70), out.view(), {.bias = broadcast(1, 70)});
      EXPECT_TRUE(out.Equals(expected));
    }
  }
}

TEST(Matmul, NanAndInfinityStayInTheirRowOrColumn) {
  Dense a = SmallIntegers(7, 9, 1);
  Dense b = SmallIntegers(9, 67, 2);
  a.at(1, 8) = INFINITY;
  b.at(8, 66) = NAN;
  b.at(0, 3) = -INFINITY;
  for (const DType dtype : kFloatTypes) {
    for (const int64_t rows : {2, 7}) {
      for (const Layout layout : kLayouts) {
        const TestMatrix out(rows, 67, dtype);
        Matmul(TestMatrix(a.Rows(0, rows), dtype).view(), TestMatrix(b, dtype, layout).view(),
               out.view());
        EXPECT_TRUE(out.Equals(Product(a.Rows(0, rows), b)));
      }
    }
  }
}

TEST(PackedWeight, KeepsItsValuesAndStaysNarrow) {
  const Dense b = Normals(kDepthBlock + 1, 128, DType::kFp32, 1);
  for (size_t i = 0; i < kFormats.size(); ++i) {
    const DType format = kFloatTypes[i];
    const PackedWeight packed(TestMatrix(b, DType::kFp32, Layout::kTransposed).view(), kFormats[i]);
    EXPECT_EQ(packed.format(), kFormats[i]);
    EXPECT_EQ(packed.bytes(), (b.rows + 1) * b.cols * SizeOf(format));
    const TestMatrix out(packed.rows(), packed.cols(), DType::kFp32, Layout::kPadded);
    packed.Unpack(out.view());
    EXPECT_TRUE(out.Equals(TestMatrix(b, format).Values()));
  }
}

TEST(Matmul, NamesABadArgument) {
  const TestMatrix square(4, 4, DType::kFp32);
  const TestMatrix result(4, 4, DType::kFp32);
  const MatrixView x = square.view();
  const MatrixView out = result.view();
  const auto refuses = [](const ConstMatrixView& a, const ConstMatrixView& b, const MatrixView& to,
                          const std::string& message, const MatmulOptions& options = {}) {
    return Raises([&] { Matmul(a, b, to, options); }, ErrorKind::kInvalidArgument, {message});
  };
  EXPECT_TRUE(refuses(x, x.Rows(0, 3), out, "a is [4,4] and b is [3,4]"));
  EXPECT_TRUE(refuses(x, x, out.Rows(0, 2), "out is [2,4]; it must be [4,4]"));
  EXPECT_TRUE(refuses(x, x, x, "out overlaps a"));
  EXPECT_TRUE(refuses(x, x, out, "bias is [4,4]; it must be [1,4]", {.bias = x}));
  EXPECT_TRUE(refuses({x.data, DType::kInt32, 4, 4, 4, 1}, x, out, "a is int32"));
  EXPECT_TRUE(
      refuses(x, {nullptr, DType::kFp32, 4, 4, 4, 1}, out, "b is [4,4] but its data is null"));
  EXPECT_TRUE(refuses({x.data, DType::kFp32, -1, 4, 4, 1}, x, out, "must not be negative"));
  EXPECT_TRUE(refuses({x.data, DType::kFp32, 4, 4, INT64_MAX, 1}, x, out, "at most 2^48"));
  EXPECT_TRUE(refuses(x, x, {out.data, DType::kFp32, 4, 4, 0, 1}, "must not share memory"));
  EXPECT_TRUE(
      refuses({static_cast<char*>(x.data) + 1, DType::kFp32, 4, 4, 0, 0}, x, out, "aligned"));
}

}  // namespace
}  // namespace tileweave::test
