#include "cli/reference.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "base/half.h"
#include "base/hash.h"
#include "base/parallel.h"

namespace tileweave::cli {
namespace {

using internal::Range;

// The reference is computed for this many rows at a time, over this many values of k at a time.
constexpr int64_t kBandRows = 1024;
constexpr int64_t kBandDepth = 128;

double ValueAt(const Matrix& matrix, int64_t index) {
  if (matrix.view().dtype == DType::kFp32) return static_cast<const float*>(matrix.data())[index];
  const uint16_t bits = static_cast<const uint16_t*>(matrix.data())[index];
  return matrix.view().dtype == DType::kBf16 ? internal::Bf16ToFloat(bits)
                                             : internal::Fp16ToFloat(bits);
}

// Some rows of a sum of products, with the squared norms of the rows and columns that made them.
struct Band {
  Band(int64_t num_rows, int64_t num_cols)
      : rows(num_rows), cols(num_cols), sums(rows * cols), row_norms(rows), col_norms(cols) {}

  int64_t rows;
  int64_t cols;
  int64_t terms = 0;
  std::vector<double> sums;
  std::vector<double> row_norms;
  std::vector<double> col_norms;
};

// sums += x [depth] · b [depth][stride], for `cols` columns. The depth is a multiple of 4.
void AddRow(const double* x, const double* b, int64_t depth, int64_t stride, int64_t cols,
            double* __restrict sums) {
  for (int64_t k = 0; k < depth; k += 4, b += 4 * stride) {
    for (int64_t j = 0; j < cols; ++j) {
      sums[j] += (x[k] * b[j] + x[k + 1] * b[stride + j]) +
                 (x[k + 2] * b[2 * stride + j] + x[k + 3] * b[3 * stride + j]);
    }
  }
}

// band += a[:, first..] · b
void AddProduct(const Matrix& a, int64_t first, const Matrix& b, Executor& executor, Band& band) {
  constexpr int64_t kCols = 256;  // That many columns of `right` fit in L2.
  const int64_t depth = b.view().rows;
  const int64_t padded = internal::RoundUp(depth, 4);
  std::vector<double> left(band.rows * padded);
  std::vector<double> right(padded * band.cols);
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t i = 0; i < band.rows; ++i) {
      const double x = left[i * padded + k] = ValueAt(a, i * a.view().cols + first + k);
      band.row_norms[i] += x * x;
    }
    for (int64_t j = 0; j < band.cols; ++j) {
      const double y = right[k * band.cols + j] = ValueAt(b, k * band.cols + j);
      band.col_norms[j] += y * y;
    }
  }
  band.terms += depth;
  internal::ParallelFor(executor, band.rows, 8, [&](Range rows) {
    for (int64_t j = 0; j < band.cols; j += kCols) {
      for (int64_t i = rows.begin; i < rows.end(); ++i) {
        AddRow(&left[i * padded], &right[j], padded, band.cols, std::min(kCols, band.cols - j),
               &band.sums[i * band.cols + j]);
      }
    }
  });
}

struct Precision {
  double rounding;  // Half a unit in the last place, relative.
  double tiniest;   // What underflow can lose.
  double largest;
  double cap;  // The loosest tolerance, relative to max(|reference|, 1).
};

Precision PrecisionOf(DType dtype) {
  if (dtype == DType::kFp16) return {0x1p-11, 0x1p-25, 65504, 0x1p-8};
  if (dtype == DType::kBf16) return {0x1p-8, 0x1p-100, 0x1.FEp127, 0x1p-7};
  return {0x1p-24, 0x1p-100, std::numeric_limits<float>::max(), 0x1p-11};
}

void Compare(const Band& band, const Matrix& result, int64_t first_row, Verdict& verdict) {
  const Precision precision = PrecisionOf(result.view().dtype);
  const double cap = precision.cap * (band.terms >= 2048 ? 2 : 1);
  // An FP32 sum of n products errs by at most n · 2^-24 · Σ|a·b|, and Σ|a·b| <= ‖a‖ · ‖b‖.
  const double growth = static_cast<double>(band.terms + 2) * 0x1p-24;
  for (int64_t i = 0; i < band.rows; ++i) {
    for (int64_t j = 0; j < band.cols; ++j) {
      const double expected = band.sums[i * band.cols + j];
      const double value = ValueAt(result, (first_row + i) * band.cols + j);
      const double size = std::abs(expected);
      if (value == expected || (std::isnan(value) && std::isnan(expected))) continue;
      if (std::isinf(value) && size > precision.largest && (value > 0) == (expected > 0)) continue;
      const double derived = growth * std::sqrt(band.row_norms[i] * band.col_norms[j]) +
                             precision.rounding * size + precision.tiniest;
      const double tolerance = std::min(derived, cap * std::max(size, 1.0));
      double share = std::abs(value - expected) / tolerance;
      if (std::isnan(share)) share = std::numeric_limits<double>::infinity();
      const int64_t wrong = verdict.wrong + (share > 1 ? 1 : 0);
      if (share > verdict.worst_share) {
        verdict = {0, share, first_row + i, j, value, expected, tolerance};
      }
      verdict.wrong = wrong;
    }
  }
}

}  // namespace

Verdict CheckResult(const Workload& workload, const Inputs& inputs, int rank, const Matrix& result,
                    Executor& executor, internal::FunctionRef<void(double)> progress) {
  const Shape& shape = workload.shape;
  const bool gathers = workload.op == Operator::kAllGatherMatmul;
  const Range rows =
      gathers ? Range{0, shape.m} : internal::SplitEvenly(shape.m, workload.ranks, rank);
  const double total =
      static_cast<double>(rows.size * workload.ranks) * static_cast<double>(shape.k);
  double done = 0;
  Verdict verdict;
  for (int64_t row = rows.begin; row < rows.end() && shape.n > 0; row += kBandRows) {
    const Range band_rows = {row, std::min(kBandRows, rows.end() - row)};
    Band band(band_rows.size, shape.n);
    for (int peer = 0; peer < workload.ranks; ++peer) {
      const Matrix a = inputs.LoadRows(Operand::kA, peer, band_rows);
      for (int64_t k = 0; k < shape.k; k += kBandDepth) {
        const Range depth = {k, std::min(kBandDepth, shape.k - k)};
        AddProduct(a, k, inputs.LoadRows(Operand::kB, gathers ? rank : peer, depth), executor,
                   band);
        done += static_cast<double>(band.rows * depth.size);
        progress(done / total);
      }
      if (!gathers) continue;
      Compare(band, result, peer * shape.m + row, verdict);
      band = Band(band_rows.size, shape.n);
    }
    if (gathers) continue;
    Compare(band, result, workload.op == Operator::kMatmulAllReduce ? row : row - rows.begin,
            verdict);
  }
  verdict.hash = internal::Hash({static_cast<const char*>(result.data()), result.bytes()});
  return verdict;
}

double ReferenceBytes(const Workload& workload) {
  const auto rows = static_cast<double>(std::min(workload.shape.m, kBandRows));
  const auto depth = static_cast<double>(std::min(workload.shape.k + 4, kBandDepth));
  const auto k = static_cast<double>(workload.shape.k);
  const auto n = static_cast<double>(workload.shape.n);
  return 4 * rows * k + (16 * rows + 12 * depth) * n;
}

}  // namespace tileweave::cli
