#include "compute/matmul.h"

#include <algorithm>

#include "base/check.h"
#include "base/matrix_checks.h"
#include "compute/convert.h"

namespace tileweave {
namespace internal {
namespace {

class MatrixSink final : public Sink {
 public:
  MatrixSink(const MatrixView& out, const Operands& operands) : out_(out), operands_(operands) {}

  void Store(int64_t row, int64_t col, const ConstMatrixView& sums) override {
    StoreSums(sums, out_.Slice(row, sums.rows, col, sums.cols), operands_.bias(col));
  }

 private:
  MatrixView out_;
  const Operands& operands_;
};

}  // namespace

Operands::Operands(const ConstMatrixView& a, const WeightRef& b,
                   const std::optional<ConstMatrixView>& bias)
    : a_(a), weight_(b) {
  ActiveIsa();  // Reports a bad TILEWEAVE_ISA along with bad arguments.
  CheckInput("a", a);
  Require(a.cols == weight_.depth(), "a is [{},{}] and b is [{},{}]; a's columns must be b's rows",
          a.rows, a.cols, weight_.depth(), weight_.cols());
  if (!bias) return;
  bias_view_ = *bias;
  CheckInput("bias", *bias);
  Require(bias->rows == 1 && bias->cols == weight_.cols(), "bias is [{},{}]; it must be [1,{}]",
          bias->rows, bias->cols, weight_.cols());
  if (bias->dtype == DType::kFp32 && bias->col_stride == 1) {
    bias_ = static_cast<const float*>(bias->data);
  } else {
    auto* widened = widened_bias_.Reserve<float>(bias->cols);
    Convert(*bias, MatrixView::RowMajor(widened, DType::kFp32, 1, bias->cols));
    bias_ = widened;
  }
}

void Operands::CheckOutput(std::string_view name, const MatrixView& out, int64_t rows,
                           int64_t cols) const {
  internal::CheckOutput(name, out, rows, cols);
  CheckDisjoint(name, out, "a", a_);
  CheckDisjoint(name, out, "bias", bias_view_);
  if (const auto b = weight_.unpacked()) CheckDisjoint(name, out, "b", *b);
}

std::optional<Block> BlockGrid::Next(const Weight* weight) {
  if (row_ >= rows_ || cols_ == 0) return std::nullopt;
  Block block = {{row_, std::min(shape_.rows, rows_ - row_)},
                 {col_, std::min(shape_.cols, cols_ - col_)},
                 weight};
  if (block.rows.end() == rows_ && block.cols.end() == cols_ && shape_.halvings-- > 0) {
    if (col_ == 0 && block.rows.size >= shape_.tall) {
      block.rows.size = CeilDiv(block.rows.size, 2);
    } else {
      block.cols.size =
          std::min(block.cols.size, RoundUp(CeilDiv(block.cols.size, 2), kMaxPanelCols));
    }
  }
  col_ = block.cols.end();
  if (col_ == cols_) {
    col_ = 0;
    row_ = block.rows.end();
  }
  return block;
}

void RunLocalMatmul(const Operands& operands, const MatrixView& out, Executor* executor) {
  GridSchedule schedule(out.rows, operands.weight(), {out.rows, out.cols});
  MatrixSource source(operands.a());
  MatrixSink sink(out, operands);
  RunGemm(schedule, source, sink, executor);
}

}  // namespace internal

void Matmul(const ConstMatrixView& a, const WeightRef& b, const MatrixView& out,
            const MatmulOptions& options) {
  const internal::Operands operands(a, b, options.bias);
  operands.CheckOutput("out", out, a.rows, operands.weight().cols());
  internal::RunLocalMatmul(operands, out, options.executor);
}

}  // namespace tileweave
