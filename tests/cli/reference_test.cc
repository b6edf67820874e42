#include "cli/reference.h"

#include <cmath>

#include "support/simple_executor.h"
#include "support/test_matrix.h"

namespace tileweave::test {
namespace {

Dense ValuesOf(const cli::Matrix& matrix) {
  const MatrixView& view = matrix.view();
  Dense values(view.rows, view.cols);
  for (int64_t i = 0; i < view.rows * view.cols; ++i)
    values.values[i] = ReadElement(view.At(0, i), view.dtype);
  return values;
}

TEST(Reference, PassesARightResultAndFindsOneWrongElement) {
  SimpleExecutor executor(2);
  for (const DType dtype : kFloatTypes) {
    const cli::Workload workload = {cli::Operator::kMatmulReduceScatter, {35, 131, 9}, dtype, 2};
    const cli::Inputs inputs(workload);
    Dense sum(35, 9);
    for (int rank = 0; rank < 2; ++rank)
      sum.AddProduct(ValuesOf(inputs.Load(cli::Operand::kA, rank)),
                     ValuesOf(inputs.Load(cli::Operand::kB, rank)));
    const cli::Matrix result(dtype, 17, 9);
    CopyMatrix(TestMatrix(sum.Rows(18, 17), dtype).view(), result.view());
    const auto check = [&] {
      return CheckResult(workload, inputs, 1, result, executor, [](double /*done*/) {});
    };
    EXPECT_EQ(check().wrong, 0);

    const double right = sum.at(18 + 16, 8);
    for (const double wrong :
         {right + 0.02 * std::max(std::abs(right), 1.0), std::nan(""), HUGE_VAL}) {
      WriteElement(result.view().At(16, 8), dtype, wrong);
      const cli::Verdict verdict = check();
      EXPECT_EQ(verdict.wrong, 1);
      EXPECT_EQ(verdict.row, 16);
      EXPECT_EQ(verdict.col, 8);
    }
  }
}

}  // namespace
}  // namespace tileweave::test
