#include "compute/reduce.h"

#include <algorithm>
#include <cmath>

#include <numeric>
#include "support/test_matrix.h"

namespace tileweave::test {
namespace {

using enum ReduceOp;
constexpr std::array kOps = {kSum, kAverage, kProduct, kMin, kMax};
constexpr int64_t kCount = 1061;

template <typename T>
T Expected(const std::vector<T>& column, ReduceOp op) {
  if (op == kMin) return std::ranges::min(column);
  if (op == kMax) return std::ranges::max(column);
  if (op == kAnd) return std::reduce(column.begin(), column.end(), T(-1), std::bit_and<T>());
  if (op == kOr) return std::reduce(column.begin(), column.end(), T(0), std::bit_or<T>());
  if (op == kXor) return std::reduce(column.begin(), column.end(), T(0), std::bit_xor<T>());
  __extension__ __int128 sum = 0;
  uint64_t product = 1;
  for (const T value : column) {
    sum += value;
    product *= static_cast<uint64_t>(value);
  }
  if (op == kProduct) return static_cast<T>(product);
  return static_cast<T>(op == kSum ? sum : sum / std::ssize(column));
}

template <typename T>
void CheckIntegers(DType dtype) {
  std::mt19937_64 random(3);
  for (const size_t ranks : {1, 2, 3, 5}) {
    for (const ReduceOp op : {kSum, kAverage, kProduct, kMin, kMax, kAnd, kOr, kXor}) {
      std::vector<std::vector<T>> data(ranks, std::vector<T>(kCount));
      std::vector<T> expected(kCount);
      std::vector<T> column(ranks);
      for (int64_t i = 0; i < kCount; ++i) {
        for (size_t r = 0; r < ranks; ++r) column[r] = data[r][i] = static_cast<T>(random());
        expected[i] = Expected(column, op);
      }
      std::vector<const void*> inputs(ranks);
      for (size_t r = 0; r < ranks; ++r) inputs[r] = data[r].data();
      std::vector<T>& out = data[random() % ranks];
      internal::Reduce(inputs, out.data(), kCount, dtype, op);
      ASSERT_TRUE(out == expected) << Name(dtype) << " " << internal::Name(op) << " " << ranks;
    }
  }
}

TEST(Reduce, IntegersOfTheFullRangeAreExactInPlace) {
  CheckIntegers<int8_t>(DType::kInt8);
  CheckIntegers<uint8_t>(DType::kUint8);
  CheckIntegers<int16_t>(DType::kInt16);
  CheckIntegers<uint16_t>(DType::kUint16);
  CheckIntegers<int32_t>(DType::kInt32);
  CheckIntegers<uint32_t>(DType::kUint32);
  CheckIntegers<int64_t>(DType::kInt64);
  CheckIntegers<uint64_t>(DType::kUint64);
}

double Fold(const std::array<double, 3>& x, ReduceOp op) {
  const auto fp32 = [](double value) { return RoundTo(value, DType::kFp32); };
  if (op == kProduct) return fp32(fp32(x[0] * x[1]) * x[2]);
  const double sum = fp32(fp32(x[0] + x[1]) + x[2]);
  if (op == kSum || std::isnan(sum)) return sum;
  if (op == kAverage) return fp32(sum / 3);
  return op == kMin ? std::ranges::min(x) : std::ranges::max(x);
}

TEST(Reduce, FloatsCombineInOrderInFp32AndRoundOnce) {
  for (const DType dtype : kFloatTypes) {
    std::vector<Dense> values;
    std::vector<TestMatrix> matrices;
    std::vector<const void*> inputs;
    for (int r = 0; r < 3; ++r) {
      values.push_back(Normals(1, kCount, dtype, r));
      values[r].at(0, 10 + r) = NAN;
      values[r].at(0, 20 + r) = INFINITY;
      inputs.push_back(matrices.emplace_back(values[r], dtype).view().data);
    }
    for (const ReduceOp op : kOps) {
      Dense expected(1, kCount);
      for (int64_t i = 0; i < kCount; ++i) {
        expected.at(0, i) = Fold({values[0].at(0, i), values[1].at(0, i), values[2].at(0, i)}, op);
      }
      const TestMatrix out(1, kCount, dtype, Layout::kPadded);
      internal::Reduce(inputs, out.view().data, kCount, dtype, op);
      EXPECT_TRUE(out.Equals(expected)) << Name(dtype) << " " << internal::Name(op);
    }
  }
}

TEST(Reduce, DoublesKeepTheirPrecision) {
  const std::array<double, 3> x = {1, 0x1p-50, 3};
  const std::array<const void*, 3> inputs = {x.data(), &x[1], &x[2]};
  const std::array<double, 5> expected = {4 + 0x1p-50, (4 + 0x1p-50) / 3, 0x3p-50, 0x1p-50, 3};
  for (const ReduceOp op : kOps) {
    double out = 0;
    internal::Reduce(inputs, &out, 1, DType::kFp64, op);
    EXPECT_EQ(out, expected[static_cast<size_t>(op)]);
  }
}

}  // namespace
}  // namespace tileweave::test
