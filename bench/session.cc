#include "session.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "base/check.h"

namespace tileweave::bench {

void Session::Measure(cli::Json record, const std::vector<Variant>& variants) const {
  std::vector<std::function<void()>> calls(variants.size());
  std::ranges::transform(variants, calls.begin(), &Variant::call);
  const std::vector<cli::Samples> samples =
      cli::TimeInterleaved(runtime.world(), calls, {seconds, /*min_rounds=*/12});
  if (runtime.world().rank() != 0) return;
  for (size_t i = 0; i < variants.size(); ++i) record["samples"][variants[i].name] = samples[i];
  std::puts(record.dump().c_str());
  std::fflush(stdout);
}

Variant PeakVariant(double flops, cli::Json& record) {
  const auto loop = internal::ActiveIsa().gemm->peak_loop;
  const auto iterations = static_cast<int64_t>(std::clamp(flops, 1e8, 1e10) / loop(1));
  record["peak_flops"] = loop(1) * static_cast<double>(iterations);
  return {"peak", [=] { loop(iterations); }};
}

void CheckSame(const std::string& what, const ConstMatrixView& result,
               const ConstMatrixView& expected) {
  std::vector<float> x(result.rows * result.cols);
  std::vector<float> y(x.size());
  CopyMatrix(result, MatrixView::RowMajor(x.data(), DType::kFp32, result.rows, result.cols));
  CopyMatrix(expected, MatrixView::RowMajor(y.data(), DType::kFp32, result.rows, result.cols));
  const bool wide = result.dtype == DType::kFp32 && expected.dtype == DType::kFp32;
  for (size_t i = 0; i < x.size(); ++i) {
    const bool close =
        std::abs(x[i] - y[i]) <= (wide ? 0x1p-10 : 0x1p-6) * std::max(std::abs(y[i]), 1.0F);
    internal::Require(close, "{}: element {} is {} instead of {}", what, i, x[i], y[i]);
  }
}

}  // namespace tileweave::bench
