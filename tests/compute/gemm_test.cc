#include "compute/gemm.h"

#include <atomic>

#include "compute/convert.h"
#include "support/simple_executor.h"
#include "support/test_matrix.h"

namespace tileweave::test {
namespace {

using internal::Block;
using internal::Range;

// A grouped product with indexed rows: each group has its own weight, and row i of the product
// comes from row 7·i mod M of A. It also checks the order in which the driver calls it.
class GroupedProduct final : public internal::Schedule,
                             public internal::Source,
                             public internal::Sink {
 public:
  GroupedProduct(const ConstMatrixView& a, std::vector<Block> blocks, const MatrixView& out)
      : a_(a), blocks_(std::move(blocks)), out_(out) {}

  const std::string& calls() const { return calls_; }
  int64_t stored() const { return stored_; }

  std::optional<Block> Next() override {
    calls_ += 'n';
    return next_ < blocks_.size() ? std::optional(blocks_[next_++]) : std::nullopt;
  }

  void Acquire(const Block& /*block*/) override { Note('a'); }
  void Open(const Block& /*block*/) override { Note('o'); }
  void Commit(const Block& /*block*/) override { Note('c'); }

  internal::Activations Rows(Range rows) const override {
    EXPECT_EQ(calls_.back(), 'o');
    EXPECT_GE(rows.begin, blocks_[next_ - 1].rows.begin);
    EXPECT_LE(rows.end(), blocks_[next_ - 1].rows.end());
    return a_.Rows(7 * rows.begin % a_.rows, 1);
  }

  void Store(int64_t row, int64_t col, const ConstMatrixView& sums) override {
    EXPECT_EQ(calls_.back(), 'o');
    stored_ += sums.rows * sums.cols;
    internal::Convert(sums, out_.Slice(row, sums.rows, col, sums.cols));
  }

 private:
  void Note(char call) {
    EXPECT_EQ(std::this_thread::get_id(), caller_);
    calls_ += call;
  }

  ConstMatrixView a_;
  std::vector<Block> blocks_;
  MatrixView out_;
  size_t next_ = 0;
  std::string calls_;
  std::atomic<int64_t> stored_ = 0;
  std::thread::id caller_ = std::this_thread::get_id();
};

TEST(Gemm, RunsAGroupedScheduleWithAnIndexedSource) {
  constexpr std::array<Range, 3> kGroups = {{{0, 41}, {41, 0}, {41, 2}}};
  const Dense a = SmallIntegers(20, 600, 1);
  const TestMatrix stored_a(a, DType::kBf16);
  std::vector<TestMatrix> matrices;
  std::vector<internal::Weight> weights;
  weights.reserve(kGroups.size());
  std::vector<Block> blocks;
  Dense expected(43, 150);
  for (const Range rows : kGroups) {
    const Dense b = SmallIntegers(600, 150, rows.end() + rows.size);
    weights.emplace_back(matrices.emplace_back(b, DType::kBf16).view());
    blocks.push_back({rows, {0, 150}, &weights.back()});
    for (int64_t row = rows.begin; row < rows.end(); ++row) {
      Dense one(1, 150);
      one.AddProduct(a.Rows(7 * row % 20, 1), b);
      std::ranges::copy(one.values, &expected.at(row, 0));
    }
  }
  const TestMatrix out(43, 150, DType::kFp32);
  GroupedProduct product(stored_a.view(), blocks, out.view());
  SimpleExecutor executor(3);
  RunGemm(product, product, product, &executor);
  EXPECT_TRUE(out.Equals(expected));
  EXPECT_EQ(product.stored(), 43 * 150);
  EXPECT_EQ(product.calls(), "naocnaocnaocn");
}

}  // namespace
}  // namespace tileweave::test
