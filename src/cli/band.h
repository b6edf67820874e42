#pragma once

#include <cstdint>
#include <vector>

#include "tileweave/executor.h"
#include "tileweave/matrix.h"

// Float64 products that share no code with the kernels, and how results compare with them.
namespace tileweave::cli {

// How one rank's result compares with the reference.
struct Verdict {
  int64_t wrong = 0;  // Elements outside their tolerance.
  // The element whose error is the largest share of its tolerance.
  double worst_share = 0;
  int64_t row = 0;
  int64_t col = 0;
  double value = 0;
  double expected = 0;
  double tolerance = 0;
  uint64_t hash = 0;  // Of the whole result.
};

// Some rows of a sum of products, with the squared norms of the rows and columns that made them.
struct Band {
  Band(int64_t num_rows, int64_t num_cols)
      : rows(num_rows), cols(num_cols), sums(rows * cols), row_norms(rows), col_norms(cols) {}

  // Its sums, as the operand of another product.
  ConstMatrixView view() const {
    return ConstMatrixView::RowMajor(sums.data(), DType::kFp64, rows, cols);
  }

  int64_t rows;
  int64_t cols;
  int64_t terms = 0;
  std::vector<double> sums;
  std::vector<double> row_norms;
  std::vector<double> col_norms;
  // Not empty if the sums are more than one product, so that the norms bound nothing. Each element
  // then has the loosest tolerance, plus this.
  std::vector<double> allowances;
  // If not empty, an FP32 result may err by no more than this, its own rounding and its allowance.
  std::vector<double> noise;
};

// AddProduct works on this many values of k at a time.
inline constexpr int64_t kBandDepth = 128;

double ValueAt(const ConstMatrixView& matrix, int64_t row, int64_t col);

// band += a · b
void AddProduct(const ConstMatrixView& a, const ConstMatrixView& b, Executor& executor, Band& band);

// Sets band.noise, for factors with random signs. Their rounding errors add like noise, and so stay
// far below the bound that holds for any data.
void EstimateNoise(Band& band);

void Compare(const Band& band, const ConstMatrixView& result, int64_t first_row, Verdict& verdict);

}  // namespace tileweave::cli
