#include "compute/quantize.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/bytes.h"
#include "base/check.h"
#include "base/float_mode.h"
#include "base/matrix_checks.h"
#include "base/parallel.h"
#include "compute/convert.h"
#include "compute/isa.h"

namespace tileweave {
namespace internal {
namespace {

// Kernels take whole blocks of FP32 and of single codes, so everything passes through this in L1.
struct Chunk {
  static constexpr int64_t kSize = 512;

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

  void LoadValues(const ConstMatrixView& row, int64_t first, int64_t count) {
    Convert(row.Slice(0, 1, first, count), View(count));
    std::fill(values.data() + count, values.data() + Padded(count), 0.0F);
  }

  void LoadCodes(const void* from, int64_t count, bool nibbles) {
    const auto* bytes = static_cast<const uint8_t*>(from);
    if (!nibbles) CopyBytes(codes.data(), bytes, count);
    for (int64_t i = 0; nibbles && i < CeilDiv(count, 2); ++i) {
      codes[2 * i] = bytes[i] & 15;
      codes[2 * i + 1] = bytes[i] >> 4;
    }
    std::fill(codes.data() + count, codes.data() + Padded(count), 0);
  }

  void StoreCodes(void* to, int64_t count, bool nibbles) const {
    auto* bytes = static_cast<uint8_t*>(to);
    if (!nibbles) return CopyBytes(bytes, codes.data(), count);
    for (int64_t i = 0; i < CeilDiv(count, 2); ++i) bytes[i] = codes[2 * i] | codes[2 * i + 1] << 4;
  }

  alignas(kCacheLine) std::array<float, kSize> values;
  alignas(kCacheLine) std::array<uint8_t, kSize> codes;
};

size_t KernelIndex(Code code) { return static_cast<size_t>(code); }

void QuantizeInt8Row(const ConstMatrixView& from, const MutableActivations& to) {
  const CodecKernels& kernels = *ActiveIsa().codec;
  Chunk chunk;
  uint32_t largest = 0;
  Chunk::ForEach(from.cols, [&](int64_t first, int64_t count) {
    chunk.LoadValues(from, first, count);
    largest = std::max(largest, kernels.largest(chunk.values.data(), Chunk::Padded(count)));
  });
  float scale = std::bit_cast<float>(largest) / 127;
  if (!std::isfinite(scale)) scale = std::numeric_limits<float>::quiet_NaN();
  std::memcpy(to.codes().scales, &scale, sizeof(scale));
  if (!(scale > 0)) chunk.codes.fill(0);
  Chunk::ForEach(from.cols, [&](int64_t first, int64_t count) {
    if (scale > 0) {
      chunk.LoadValues(from, first, count);
      kernels.round_to_int8(chunk.values.data(), Chunk::Padded(count), scale, chunk.codes.data());
    }
    chunk.StoreCodes(to.Cols(first, count).codes().codes, count, false);
  });
}

void QuantizeRow(const ConstMatrixView& from, const MutableActivations& to, ScaleRule rule) {
  if (to.format() == Format::kInt8) return QuantizeInt8Row(from, to);
  const auto quantize = ActiveIsa().codec->quantize[KernelIndex(CodeOf(to.format()))];
  Chunk chunk;
  Chunk::ForEach(from.cols, [&](int64_t first, int64_t count) {
    const QuantizedView part = to.Cols(first, count).codes();
    chunk.LoadValues(from, first, count);
    quantize(chunk.values.data(), Chunk::Padded(count), rule, chunk.codes.data(),
             static_cast<uint8_t*>(part.scales));
    chunk.StoreCodes(part.codes, count, part.format == Format::kMxFp4);
  });
}

void DequantizeRow(const Activations& from, const MatrixView& to) {
  Chunk chunk;
  Chunk::ForEach(from.cols(), [&](int64_t first, int64_t count) {
    const ConstQuantizedView part = from.Cols(first, count).codes();
    if (part.format == Format::kInt8) {
      const float scale = Int8Scale(from, 0);
      const auto* codes = static_cast<const int8_t*>(part.codes);
      for (int64_t i = 0; i < count; ++i) chunk.values[i] = static_cast<float>(codes[i]) * scale;
    } else {
      chunk.LoadCodes(part.codes, count, part.format == Format::kMxFp4);
      ActiveIsa().codec->dequantize[KernelIndex(CodeOf(part.format))](
          chunk.codes.data(), static_cast<const uint8_t*>(part.scales), Chunk::Padded(count),
          chunk.values.data());
    }
    Convert(chunk.View(count), to.Slice(0, 1, first, count));
  });
}

void CheckCodec(Code code, size_t values, size_t codes) {
  Require(code <= Code::kE8M0, "code is {}, which is no Code", KernelIndex(code));
  Require(values == codes, "there are {} values and {} codes; they must be equally many", values,
          codes);
}

}  // namespace

float Int8Scale(const Activations& rows, int64_t row) {
  float scale = 0;
  std::memcpy(&scale, rows.scale_bytes().At(row, 0), sizeof(scale));
  return scale;
}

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
    chunk.LoadValues(row, first, count);
    encode(chunk.values.data(), Chunk::Padded(count), saturate, chunk.codes.data());
    chunk.StoreCodes(&codes[first], count, false);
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
    chunk.LoadCodes(&codes[first], count, false);
    decode(chunk.codes.data(), Chunk::Padded(count), chunk.values.data());
    std::copy_n(chunk.values.begin(), count, &values[first]);
  });
}

}  // namespace tileweave
