#include "compute/matmul.h"

#include <algorithm>
#include <cstring>

#include "base/check.h"
#include "base/matrix_checks.h"
#include "compute/convert.h"
#include "compute/formats/quantize.h"

namespace tileweave {
namespace internal {
namespace {

void CheckAndMultiply(const Activations& a, const WeightRef& b, const MatrixView& out,
                      const MatmulOptions& options) {
  const Operands operands(a, b, options);
  operands.CheckOutput("out", out, a.rows(), operands.weight().cols());
  RunLocalMatmul(operands, out, options.executor);
}

// Quantize never gives this code, and the kernels' sums have no room for it.
void CheckQ8Codes(std::string_view name, const Activations& rows) {
  for (int64_t row = 0; row < rows.rows() && rows.cols() > 0; ++row) {
    Require(std::memchr(rows.code_bytes().At(row, 0), 0x80, rows.cols()) == nullptr,
            "row {} of {} has the code -128; those of q8 are from -127 to 127", row, name);
  }
}

}  // namespace

Input::Input(std::string_view name, const Activations& given, std::optional<Format> format,
             Executor* executor)
    : view_(given) {
  ActiveIsa();  // Reports a bad TILEWEAVE_ISA along with bad arguments.
  CheckInput(name, given);
  if (given.quantized()) CheckFormat(name, given.format(), FormatUse::kActivations);
  if (given.format() == Format::kQ8) CheckQ8Codes(name, given);
  if (!format) return;
  CheckFormat("activations", *format, FormatUse::kActivations);
  if (format == given.format()) return;
  Require(!given.quantized(), "activations is {}, but {} is {} already", Name(*format), name,
          given.type_name());
  storage_ = Buffer(given.rows() * RowBytes(*format, given.cols()));
  const auto quantized =
      MutableActivations::Dense(storage_.data(), *format, given.rows(), given.cols());
  CopyInParallel(executor, given, quantized);
  view_ = quantized;
}

Bias::Bias(std::string_view name, const std::optional<ConstMatrixView>& given, int64_t rows,
           int64_t cols) {
  if (!given) return;
  given_ = values_ = *given;
  CheckInput(name, given_);
  Require(given_.rows == rows && given_.cols == cols, "{} is [{},{}]; it must be [{},{}]", name,
          given_.rows, given_.cols, rows, cols);
  if (given_.dtype == DType::kFp32 && given_.col_stride == 1) return;
  const auto widened =
      MatrixView::RowMajor(storage_.Reserve<float>(rows * cols), DType::kFp32, rows, cols);
  Convert(given_, widened);
  values_ = widened;
}

void CheckApartFrom(std::string_view name, const MatrixView& out, const Weight& weight,
                    const Bias& bias) {
  CheckDisjoint(name, out, "bias", bias.given());
  if (const auto b = weight.unpacked()) CheckDisjoint(name, out, "b", *b);
}

Operands::Operands(const Activations& a, const WeightRef& b, const MatmulOptions& options,
                   int64_t pieces)
    : weight_(b),
      a_("a", a, options.activations, options.executor),
      bias_("bias", options.bias, 1, weight_.cols()) {
  if (pieces > 1) {
    Require(a.cols() * pieces == weight_.depth(),
            "a is [{},{}] and b is [{},{}]; b needs a row for each column of the {} ranks' a",
            a.rows(), a.cols(), weight_.depth(), weight_.cols(), pieces);
    return;
  }
  Require(a.cols() == weight_.depth(),
          "a is [{},{}] and b is [{},{}]; a's columns must be b's rows", a.rows(), a.cols(),
          weight_.depth(), weight_.cols());
}

void Operands::CheckOutput(std::string_view name, const MatrixView& out, int64_t rows,
                           int64_t cols) const {
  internal::CheckOutput(name, out, rows, cols);
  CheckDisjoint(name, out, "a", a());
  CheckApartFrom(name, out, weight_, bias_);
}

void MatrixSink::Store(int64_t row, int64_t col, const ConstMatrixView& sums) {
  StoreSums(sums, out_.Slice(row, sums.rows, col, sums.cols), operands_.bias(col));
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
  internal::CheckAndMultiply(a, b, out, options);
}

void QuantizedMatmul(const ConstQuantizedView& a, const WeightRef& b, const MatrixView& out,
                     const MatmulOptions& options) {
  internal::CheckAndMultiply(a, b, out, options);
}

}  // namespace tileweave
