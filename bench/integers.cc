// Q8 activations times GGUF's types on one thread, beside ggml and the machine's limits.
#include <cmath>
#include <cstring>

#include "base/check.h"
#include "cli/inputs.h"
#include "compute/microkernels.h"
#include "ggml.h"
#include "session.h"

namespace tileweave::bench {
namespace {

using cli::Matrix;

constexpr int64_t kSide = 4096;
constexpr size_t kRotatedBytes = 256 * internal::kMiB;

// The two round activations differently, so each element may differ by a little of a typical one.
void CheckClose(const Matrix& ours, const Matrix& theirs) {
  const auto* x = static_cast<const float*>(ours.data());
  const auto* y = static_cast<const float*>(theirs.data());
  double squares = 0;
  double misses = 0;
  for (size_t i = 0; i < ours.bytes() / sizeof(float); ++i) {
    squares += y[i] * y[i];
    misses += (x[i] - y[i]) * (x[i] - y[i]);
  }
  const double error = std::sqrt(misses / squares);
  internal::Require(error < 0.01, "the result differs from ggml's by {:.2g} of its size", error);
}

// Touches every cache line of the next `bytes` of `memory`, in so many streams at once.
Variant Reading(const internal::Buffer& memory, size_t& next, size_t bytes, size_t streams) {
  return {fmt::format("read: {} streams", streams), [&memory, &next, bytes, streams] {
            const volatile std::byte* first =
                memory.data() + next++ % (memory.size() / bytes) * bytes;
            for (size_t at = 0, part = bytes / streams; at < part; at += internal::kCacheLine) {
              for (size_t stream = 0; stream < streams; ++stream)
                static_cast<void>(std::byte{first[stream * part + at]});
            }
          }};
}

Variant IntegerPeak(Format format, double operations, cli::Json& record) {
  const auto loop =
      std::get<internal::IntegerKernel>(internal::MicrokernelsFor(format)[0].kernel).peak_loop;
  const auto iterations = static_cast<int64_t>(operations / loop(1));
  record["peak_flops"] = loop(1) * static_cast<double>(iterations);
  return {"peak", [=] { loop(iterations); }};
}

void CompareFormat(const Session& session, Format format) {
  std::vector<int64_t> heights = {1, 8, 128, 512};
  std::erase_if(heights, [&](int64_t rows) {
    return !session.Wants(fmt::format("{} rows={} ", Name(format), rows));
  });
  if (heights.empty()) return;
  const Matrix values(DType::kFp32, kSide, kSide);
  cli::Generate(1, 0, values.view());
  const size_t bytes = kSide * CodeBytes(format, kSide);
  const internal::Buffer blocks(bytes);
  const auto b = QuantizedView::RowMajor(blocks.data(), nullptr, format, kSide, kSide);
  Quantize(values.view(), b);
  std::vector<PackedWeight> copies;
  while (copies.size() < kRotatedBytes / bytes) copies.emplace_back(ConstQuantizedView(b));
  const internal::Buffer memory(kRotatedBytes);
  std::memset(memory.data(), 1, memory.size());

  for (const int64_t rows : heights) {
    const ConstMatrixView a = values.view().Rows(0, rows);
    const Matrix ours(DType::kFp32, rows, kSide);
    const Matrix theirs(DType::kFp32, rows, kSide);
    size_t next = 0;
    size_t next_read = 0;
    const auto multiply = [&] {
      Matmul(a, copies[next++ % copies.size()], ours.view(), {.activations = Format::kQ8});
    };
    const double operations = 2.0 * static_cast<double>(rows * kSide * kSide);
    cli::Json record = {{"suite", "ggml"},     {"format", Name(format)},
                        {"rows", rows},        {"kernels", internal::ActiveIsa().name},
                        {"flops", operations}, {"bytes", bytes}};
    std::vector<Variant> variants = {
        {"tileweave", multiply},
        {"ggml", GgmlMatmul(session.ggml, a, b, theirs.view(), std::ssize(copies))},
        IntegerPeak(format, operations, record)};
    for (size_t streams = 1; rows == 1 && streams <= 8; streams *= 2)
      variants.push_back(Reading(memory, next_read, bytes, streams));
    multiply();
    CheckClose(ours, theirs);
    session.Measure(record, variants);
  }
}

}  // namespace

void CompareGgml(const Session& session) {
  using enum Format;
  for (const Format format : {kQ8_0, kQ4_0, kQ5_0, kQ4_K, kQ5_K, kQ6_K})
    CompareFormat(session, format);
}

}  // namespace tileweave::bench
