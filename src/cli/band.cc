#include "cli/band.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/half.h"
#include "base/parallel.h"

namespace tileweave::cli {
namespace {

using internal::Range;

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

void AddShallowProduct(const ConstMatrixView& a, const ConstMatrixView& b, Executor& executor,
                       Band& band) {
  constexpr int64_t kCols = 256;  // That many columns of `right` fit in L2.
  const int64_t depth = b.rows;
  const int64_t padded = internal::RoundUp(depth, 4);
  std::vector<double> left(band.rows * padded);
  std::vector<double> right(padded * band.cols);
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t i = 0; i < band.rows; ++i) {
      const double x = left[i * padded + k] = ValueAt(a, i, k);
      band.row_norms[i] += x * x;
    }
    for (int64_t j = 0; j < band.cols; ++j) {
      const double y = right[k * band.cols + j] = ValueAt(b, k, j);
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

}  // namespace

double ValueAt(const ConstMatrixView& matrix, int64_t row, int64_t col) {
  const int64_t index = row * matrix.row_stride + col * matrix.col_stride;
  if (matrix.dtype == DType::kFp64) return static_cast<const double*>(matrix.data)[index];
  if (matrix.dtype == DType::kFp32) return static_cast<const float*>(matrix.data)[index];
  const uint16_t bits = static_cast<const uint16_t*>(matrix.data)[index];
  return matrix.dtype == DType::kBf16 ? internal::Bf16ToFloat(bits) : internal::Fp16ToFloat(bits);
}

void AddProduct(const ConstMatrixView& a, const ConstMatrixView& b, Executor& executor,
                Band& band) {
  for (int64_t k = 0; k < b.rows; k += kBandDepth) {
    const int64_t depth = std::min(kBandDepth, b.rows - k);
    AddShallowProduct(a.Slice(0, a.rows, k, depth), b.Rows(k, depth), executor, band);
  }
}

void EstimateNoise(Band& band) {
  // Each of n additions errs by up to 2^-24 of a partial sum, which is near ‖a‖ · ‖b‖ / √n.
  const double root = std::sqrt(static_cast<double>(band.terms));
  band.noise.resize(band.sums.size());
  for (int64_t i = 0, at = 0; i < band.rows; ++i) {
    for (int64_t j = 0; j < band.cols; ++j, ++at) {
      const double norms = std::sqrt(band.row_norms[i] * band.col_norms[j]);
      band.noise[at] = 8 * 0x1p-24 * (norms + root * std::abs(band.sums[at]));
    }
  }
}

void Compare(const Band& band, const ConstMatrixView& result, int64_t first_row, Verdict& verdict) {
  const Precision precision = PrecisionOf(result.dtype);
  const double cap = precision.cap * (band.terms >= 2048 ? 2 : 1);
  // An FP32 sum of n products errs by at most n · 2^-24 · Σ|a·b|, and Σ|a·b| <= ‖a‖ · ‖b‖.
  // Scales add a few roundings.
  const double growth = static_cast<double>(band.terms + 4) * 0x1p-24;
  for (int64_t i = 0; i < band.rows; ++i) {
    for (int64_t j = 0; j < band.cols; ++j) {
      const int64_t at = i * band.cols + j;
      const double expected = band.sums[at];
      const double value = ValueAt(result, first_row + i, j);
      const double size = std::abs(expected);
      if (value == expected || (std::isnan(value) && std::isnan(expected))) continue;
      if (std::isinf(value) && size > precision.largest && (value > 0) == (expected > 0)) continue;
      const double rounding = precision.rounding * size + precision.tiniest;
      double tolerance = cap * std::max(size, 1.0);
      if (!band.noise.empty() && result.dtype == DType::kFp32)
        tolerance = std::min(tolerance, band.noise[at] + rounding);
      const double derived = growth * std::sqrt(band.row_norms[i] * band.col_norms[j]) + rounding;
      tolerance =
          band.allowances.empty() ? std::min(derived, tolerance) : tolerance + band.allowances[at];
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

}  // namespace tileweave::cli
