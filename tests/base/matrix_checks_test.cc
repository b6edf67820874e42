#include "base/matrix_checks.h"

#include <set>

#include "support/test_matrix.h"

namespace tileweave::test {
namespace {

bool Accepts(const std::function<void()>& check) {
  return !Raises(check, ErrorKind::kInvalidArgument, {});
}

std::set<const void*> Addresses(const ConstMatrixView& view) {
  std::set<const void*> addresses;
  for (int64_t i = 0; i < view.rows * view.cols; ++i)
    addresses.insert(view.At(i / view.cols, i % view.cols));
  return addresses;
}

TEST(MatrixChecks, OverlapChecksAgreeWithEnumeration) {
  std::vector<float> memory(400);
  std::mt19937_64 random(1);
  const auto between = [&](int low, int high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  };
  const auto any_view = [&] {
    return ConstMatrixView{&memory[between(190, 210)],
                           DType::kFp32,
                           between(1, 4),
                           between(1, 4),
                           between(-8, 8),
                           between(-3, 3)};
  };
  for (int i = 0; i < 3000; ++i) {
    const ConstMatrixView x = any_view();
    const ConstMatrixView y = any_view();
    std::set<const void*> all = Addresses(x);
    ASSERT_EQ(Accepts([&] { internal::CheckOutput("x", x, x.rows, x.cols); }),
              std::ssize(all) == x.rows * x.cols);
    const size_t apart = all.size() + Addresses(y).size();
    all.merge(Addresses(y));
    ASSERT_TRUE(all.size() == apart || !Accepts([&] { internal::CheckDisjoint("x", x, "y", y); }));
  }
}

TEST(MatrixChecks, ColumnSlicesOfOneMatrixAreDisjoint) {
  const TestMatrix whole(5, 12, DType::kFp32);
  const ConstMatrixView left = whole.view().Slice(0, 5, 0, 7);
  const ConstMatrixView right = whole.view().Slice(0, 5, 7, 5);
  EXPECT_TRUE(Accepts([&] { internal::CheckDisjoint("x", left, "y", right); }));
  EXPECT_TRUE(
      Accepts([&] { internal::CheckDisjoint("x", right.Transposed(), "y", left.Transposed()); }));
}

}  // namespace
}  // namespace tileweave::test
