#include "compute/formats/quantize.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/bytes.h"
#include "base/check.h"
#include "base/float_mode.h"
#include "base/matrix_checks.h"
#include "base/parallel.h"
#include "compute/convert.h"
#include "compute/formats/rows.h"
#include "compute/formats/search.h"
#include "compute/isa.h"

namespace tileweave {
namespace internal {
namespace {

// Kernels take whole blocks of FP32 and of single codes, so everything passes through this in L1.
struct Chunk {
  static constexpr int64_t kSize = 2 * kMaxBlock;

  // Calls visit(first, count) for each chunk of `total` values.
  template <typename Visit>
  static void ForEach(int64_t total, const Visit& visit) {
    for (int64_t first = 0; first < total; first += kSize)
      visit(first, std::min(kSize, total - first));
  }

  static int64_t Padded(int64_t count) { return RoundUp(count, kMxBlock); }

  MatrixView View(int64_t count) {
    return MatrixView::RowMajor(values.data(), DType::kFp32, 1, count);
  }

  void LoadValues(const ConstMatrixView& row, int64_t first, int64_t count, int64_t padded) {
    Convert(row.Slice(0, 1, first, count), View(count));
    std::fill(values.data() + count, values.data() + padded, 0.0F);
  }

  alignas(kCacheLine) std::array<float, kSize> values;
  alignas(kCacheLine) std::array<uint8_t, kSize> codes;
  alignas(kCacheLine) std::array<std::byte, kSize> records;
};

size_t KernelIndex(Code code) { return static_cast<size_t>(code); }

// To int8 under one scale, which takes a pass of its own.
void QuantizeWholeRow(const ConstMatrixView& from, const MutableActivations& to) {
  const CodecKernels& kernels = *ActiveIsa().codec;
  Chunk chunk;
  uint32_t largest = 0;
  Chunk::ForEach(from.cols, [&](int64_t first, int64_t count) {
    chunk.LoadValues(from, first, count, Chunk::Padded(count));
    largest = std::max(largest, kernels.largest(chunk.values.data(), Chunk::Padded(count)));
  });
  const float scale = Int8ScaleFor(largest);
  std::memcpy(to.codes().scales, &scale, sizeof(scale));
  Chunk::ForEach(from.cols, [&](int64_t first, int64_t count) {
    chunk.LoadValues(from, first, count, Chunk::Padded(count));
    kernels.round_to_int8(chunk.values.data(), Chunk::Padded(count), scale, chunk.codes.data());
    WriteCodes(to.format(), chunk.codes.data(), count, to.Cols(first, count).codes().codes);
  });
}

void QuantizeRow(const ConstMatrixView& from, const MutableActivations& to, ScaleRule rule) {
  const Format format = to.format();
  const FormatTraits& traits = TraitsOf(format);
  if (traits.block == 0) return QuantizeWholeRow(from, to);
  const CodecKernels& kernels = *ActiveIsa().codec;
  Chunk chunk;
  Chunk::ForEach(from.cols, [&](int64_t first, int64_t count) {
    const int64_t padded = PaddedCount(format, count);
    chunk.LoadValues(from, first, count, padded);
    if (traits.rounding == Rounding::kSearch) {
      SearchScales(format, chunk.values.data(), padded, chunk.codes.data(), chunk.records.data());
      std::fill(chunk.codes.data() + count, chunk.codes.data() + padded, 0);
    } else if (traits.scales == ScaleKind::kE8M0) {
      kernels.quantize[KernelIndex(CodeOf(traits.codes))](
          chunk.values.data(), padded, rule, chunk.codes.data(),
          reinterpret_cast<uint8_t*>(chunk.records.data()));
    } else {
      kernels.quantize_q8(chunk.values.data(), padded, chunk.codes.data(), chunk.records.data());
    }
    const QuantizedView part = to.Cols(first, count).codes();
    WriteCodes(format, chunk.codes.data(), count, part.codes);
    WriteRecords(chunk.records.data(), count, part);
  });
}

void DequantizeRow(const Activations& from, const MatrixView& to) {
  Chunk chunk;
  Chunk::ForEach(from.cols(), [&](int64_t first, int64_t count) {
    const ConstQuantizedView part = from.Cols(first, count).codes();
    ReadCodes(part.format, part.codes, count, chunk.codes.data());
    ReadRecords(part, count, chunk.records.data());
    DecodeValues(part.format, chunk.codes.data(), chunk.records.data(), count, chunk.values.data());
    Convert(chunk.View(count), to.Slice(0, 1, first, count));
  });
}

void CheckCodec(Code code, size_t values, size_t codes) {
  Require(code <= Code::kE8M0, "code is {}, which is no Code", KernelIndex(code));
  Require(values == codes, "there are {} values and {} codes; they must be equally many", values,
          codes);
}

}  // namespace

void CopyRows(const Activations& from, const MutableActivations& to, ScaleRule rule) {
  if (!from.quantized() && !to.quantized()) return Convert(from.floats(), to.floats());
  const DefaultFloatMode mode;
  for (int64_t row = 0; row < from.rows(); ++row) {
    const Activations in = from.Rows(row, 1);
    const MutableActivations out = to.Rows(row, 1);
    if (!to.quantized()) {
      DequantizeRow(in, out.floats());
    } else if (!from.quantized()) {
      QuantizeRow(in.floats(), out, rule);
    } else {
      CopyBytes(out.codes().codes, in.codes().codes, in.code_bytes().cols);
      CopyBytes(out.codes().scales, in.codes().scales, in.scale_bytes().cols);
    }
  }
}

void CopyInParallel(Executor* executor, const Activations& from, const MutableActivations& to,
                    ScaleRule rule) {
  constexpr int64_t kGrainElements = 32768;
  if (executor == nullptr || from.cols() == 0) return CopyRows(from, to, rule);
  ParallelFor(*executor, from.rows(), CeilDiv(kGrainElements, from.cols()), [&](Range rows) {
    CopyRows(from.Rows(rows.begin, rows.size), to.Rows(rows.begin, rows.size), rule);
  });
}

}  // namespace internal

using internal::Chunk;

void Quantize(const ConstMatrixView& from, const QuantizedView& to, ScaleRule rule) {
  internal::CheckInput("from", from);
  internal::CheckOutput("to", to, from.rows, from.cols);
  internal::CheckDisjoint("from", from, "to", to);
  if (!TraitsOf(to.format).for_activations)
    internal::CheckFormat("to", to.format, internal::FormatUse::kRoundedWeight);
  internal::Require(rule <= ScaleRule::kRceil, "rule is {}, which is no ScaleRule",
                    static_cast<int>(rule));
  internal::CopyRows(from, to, rule);
}

void Dequantize(const ConstQuantizedView& from, const MatrixView& to) {
  internal::CheckInput("from", from);
  internal::CheckOutput("to", to, from.rows, from.cols);
  internal::CheckDisjoint("to", to, "from", from);
  internal::CopyRows(from, to);
}

void Encode(std::span<const float> values, Code code, std::span<uint8_t> codes, bool saturate) {
  internal::CheckCodec(code, values.size(), codes.size());
  internal::Require(code != Code::kE8M0,
                    "E8M0 cannot be encoded on its own; MX quantization chooses scales by a rule");
  const auto encode = internal::ActiveIsa().codec->encode[internal::KernelIndex(code)];
  const internal::DefaultFloatMode mode;
  const auto row = ConstMatrixView::RowMajor(values.data(), DType::kFp32, 1, std::ssize(values));
  Chunk chunk;
  Chunk::ForEach(row.cols, [&](int64_t first, int64_t count) {
    chunk.LoadValues(row, first, count, Chunk::Padded(count));
    encode(chunk.values.data(), Chunk::Padded(count), saturate, chunk.codes.data());
    std::copy_n(chunk.codes.begin(), count, &codes[first]);
  });
}

void Decode(std::span<const uint8_t> codes, Code code, std::span<float> values) {
  internal::CheckCodec(code, values.size(), codes.size());
  if (code == Code::kE2M1 && !codes.empty()) {
    const int largest = std::ranges::max(codes);
    internal::Require(largest < 16, "a code is {}; those of E2M1 are below 16, one in each byte",
                      largest);
  }
  const auto decode = internal::ActiveIsa().codec->decode[internal::KernelIndex(code)];
  Chunk chunk;
  Chunk::ForEach(std::ssize(codes), [&](int64_t first, int64_t count) {
    std::copy_n(&codes[first], count, chunk.codes.begin());
    std::fill(chunk.codes.data() + count, chunk.codes.data() + Chunk::Padded(count), 0);
    decode(chunk.codes.data(), Chunk::Padded(count), chunk.values.data());
    std::copy_n(chunk.values.begin(), count, &values[first]);
  });
}

}  // namespace tileweave
