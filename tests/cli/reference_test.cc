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

TEST(Reference, FailsALongFp32SumThatWasRoundedToFp16) {
  SimpleExecutor executor(1);
  const cli::Workload workload = {cli::Operator::kMatmulAllReduce, {3, 4099, 5}, DType::kFp32, 1};
  const cli::Inputs inputs(workload);
  Dense sum(3, 5);
  sum.AddProduct(ValuesOf(inputs.Load(cli::Operand::kA, 0)),
                 ValuesOf(inputs.Load(cli::Operand::kB, 0)));
  for (const DType through : {DType::kFp32, DType::kFp16}) {
    const cli::Matrix result(DType::kFp32, 3, 5);
    CopyMatrix(TestMatrix(sum, through).view(), result.view());
    EXPECT_EQ(CheckResult(workload, inputs, 0, result, executor, [](double /*done*/) {}).wrong > 0,
              through == DType::kFp16);
  }
}

}  // namespace
}  // namespace tileweave::test
