#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "tileweave/format.h"

// The one description of every Format. Packing, kernels, the command line and Python all read it.
//
// A quantized row is cut into *blocks*, each of which has a code for every value and one *record*
// of scales. A record gives a scale, and maybe an offset, to each *group* of values in its block.
namespace tileweave {

// The number that a code stands for.
enum class CodeKind : uint8_t {
  kFloat,     // FP32, BF16 or FP16, with no scale.
  kSigned,    // Two's complement.
  kUnsigned,  // Less the format's `zero`.
  kE4M3,
  kE5M2,
  kE2M1,
  kDoubledE2M1,  // Twice that, and with no negative zero.
  kNonlinear,    // One of the 16 integers of GGUF's IQ4 types.
};

enum class ScaleKind : uint8_t {
  kNone,
  kFp32,
  kFp16,
  kE8M0,
  kHalvedE8M0,  // It has no NaN.
  kFp16AndMinimum,
  kFp16AndZero,
  kBf16AndZero,
  kFp32AndZero,
  // An FP16 for 256 values, times a small integer for each group.
  kQ2_K,
  kQ3_K,
  kQ4_K,
  kQ6_K,
  kIq4Xs,
};

enum class OffsetKind : uint8_t {
  kNone,       // code × scale
  kAdded,      // code × scale + offset
  kZeroPoint,  // (code - offset) × scale
};

// A record is 16-bit `halves`, and then 32-bit `words` and single `bytes`.
struct RecordTraits {
  int halves = 0;
  int words = 0;
  int bytes = 0;
  // Where the halves are, and where the rest is: in the record, or in a block that holds it.
  int halves_at = 0;
  int rest_at = 2 * halves;
  int groups = 1;
  OffsetKind offset = OffsetKind::kNone;

  constexpr int size() const { return 2 * halves + 4 * words + bytes; }
};

// In the order of ScaleKind.
inline constexpr auto kRecords = [] {
  using enum OffsetKind;
  return std::to_array<RecordTraits>({
      {},
      {.words = 1},
      {.halves = 1},
      {.bytes = 1},
      {.bytes = 1},
      {.halves = 2, .offset = kAdded},
      {.halves = 1, .bytes = 1, .offset = kZeroPoint},
      {.halves = 1, .bytes = 1, .offset = kZeroPoint},
      {.words = 1, .bytes = 1, .offset = kZeroPoint},
      {.halves = 2, .words = 4, .halves_at = 80, .rest_at = 0, .groups = 16, .offset = kAdded},
      {.halves = 1, .words = 3, .halves_at = 108, .rest_at = 96, .groups = 16},
      {.halves = 2, .words = 3, .groups = 8, .offset = kAdded},
      {.halves = 1, .words = 4, .halves_at = 208, .rest_at = 192, .groups = 16},
      {.halves = 2, .words = 1, .groups = 8},
  });
}();

constexpr const RecordTraits& TraitsOf(ScaleKind kind) {
  return kRecords[static_cast<size_t>(kind)];
}

// Some bits of every code, from byte `at` of a block on. The low bits of `run` bytes hold as many
// consecutive values, their next bits hold the next `run` values, and so on until they are full.
struct BitField {
  int bits = 0;
  int run = 1;
  int at = 0;
};

// How floating-point values are rounded to a format.
enum class Rounding : uint8_t {
  kNone,     // They are not: it is only loaded.
  kNearest,  // Under a scale that follows from the largest magnitude.
  kSearch,   // Under the best scales that a search finds.
};

struct FormatTraits {
  std::string_view name;
  CodeKind codes = CodeKind::kFloat;
  int zero = 0;
  BitField low = {};
  BitField high = {};
  ScaleKind scales = ScaleKind::kNone;
  int block = 0;             // 0 means a whole row.
  bool interleaved = false;  // A block holds its record. Otherwise a row's records lie apart.
  Rounding rounding = Rounding::kNone;
  bool for_weights = true;
  bool for_activations = false;

  constexpr int bits() const { return low.bits + high.bits; }
  constexpr const RecordTraits& record() const { return TraitsOf(scales); }
  // Small integers, or halves of them, which Q8 activations meet in integer dot products.
  constexpr bool has_integer_codes() const {
    return codes != CodeKind::kFloat && codes != CodeKind::kE4M3 && codes != CodeKind::kE5M2;
  }
  constexpr int block_bytes() const { return block * bits() / 8 + record().size(); }
};

// In the order of Format.
inline constexpr auto kFormats = [] {
  using enum CodeKind;
  using enum Rounding;
  using Scale = ScaleKind;
  const auto plain = [](std::string_view name, CodeKind codes, int bits, Scale scales, int block,
                        Rounding rounding = kNone) {
    return FormatTraits{.name = name,
                        .codes = codes,
                        .low = {bits},
                        .scales = scales,
                        .block = block,
                        .rounding = rounding,
                        .for_activations = rounding == kNearest && codes != kFloat};
  };
  const auto gguf = [](std::string_view name, CodeKind codes, int zero, BitField low, BitField high,
                       Scale scales, Rounding rounding = kNone) {
    const int block = TraitsOf(scales).groups > 1 ? 256 : 32;
    return FormatTraits{name, codes, zero, low, high, scales, block, true, rounding};
  };
  FormatTraits q8 = plain("q8", kSigned, 8, Scale::kFp32, 32, kNearest);
  q8.for_weights = false;
  return std::array{
      plain("fp32", kFloat, 32, Scale::kNone, 0, kNearest),
      plain("bf16", kFloat, 16, Scale::kNone, 0, kNearest),
      plain("fp16", kFloat, 16, Scale::kNone, 0, kNearest),
      plain("int8", kSigned, 8, Scale::kFp32, 0, kNearest),
      plain("mxfp8", kE4M3, 8, Scale::kE8M0, 32, kNearest),
      plain("mxfp8_e5m2", kE5M2, 8, Scale::kE8M0, 32, kNearest),
      plain("mxfp4", kE2M1, 4, Scale::kE8M0, 32, kNearest),
      q8,
      plain("fp8", kE4M3, 8, Scale::kFp32, 0),
      plain("fp8_g128", kE4M3, 8, Scale::kFp32, 128),

      gguf("q8_0", kSigned, 0, {8, 32, 2}, {}, Scale::kFp16, kSearch),
      gguf("q4_0", kUnsigned, 8, {4, 16, 2}, {}, Scale::kFp16, kSearch),
      gguf("q4_1", kUnsigned, 0, {4, 16, 4}, {}, Scale::kFp16AndMinimum, kSearch),
      gguf("q5_0", kUnsigned, 16, {4, 16, 6}, {1, 1, 2}, Scale::kFp16, kSearch),
      gguf("q5_1", kUnsigned, 0, {4, 16, 8}, {1, 1, 4}, Scale::kFp16AndMinimum, kSearch),
      gguf("q2_k", kUnsigned, 0, {2, 32, 16}, {}, Scale::kQ2_K),
      gguf("q3_k", kUnsigned, 4, {2, 32, 32}, {1, 32, 0}, Scale::kQ3_K),
      gguf("q4_k", kUnsigned, 0, {4, 32, 16}, {}, Scale::kQ4_K, kSearch),
      gguf("q5_k", kUnsigned, 0, {4, 32, 48}, {1, 32, 16}, Scale::kQ4_K, kSearch),
      gguf("q6_k", kUnsigned, 32, {4, 64, 0}, {2, 32, 128}, Scale::kQ6_K, kSearch),
      gguf("iq4_nl", kNonlinear, 0, {4, 16, 2}, {}, Scale::kFp16),
      gguf("iq4_xs", kNonlinear, 0, {4, 16, 8}, {}, Scale::kIq4Xs),
      gguf("mxfp4_gguf", kDoubledE2M1, 0, {4, 16, 1}, {}, Scale::kHalvedE8M0),

      // Each group has a scale of the type in the name, and an int8 zero point.
      plain("int4_g32_fp16", kUnsigned, 4, Scale::kFp16AndZero, 32),
      plain("int4_g32_bf16", kUnsigned, 4, Scale::kBf16AndZero, 32),
      plain("int4_g32_fp32", kUnsigned, 4, Scale::kFp32AndZero, 32),
      plain("int4_g64_fp16", kUnsigned, 4, Scale::kFp16AndZero, 64),
      plain("int4_g64_bf16", kUnsigned, 4, Scale::kBf16AndZero, 64),
      plain("int4_g64_fp32", kUnsigned, 4, Scale::kFp32AndZero, 64),
      plain("int4_g128_fp16", kUnsigned, 4, Scale::kFp16AndZero, 128),
      plain("int4_g128_bf16", kUnsigned, 4, Scale::kBf16AndZero, 128),
      plain("int4_g128_fp32", kUnsigned, 4, Scale::kFp32AndZero, 128),
      plain("int8_g32_fp16", kSigned, 8, Scale::kFp16AndZero, 32),
      plain("int8_g32_bf16", kSigned, 8, Scale::kBf16AndZero, 32),
      plain("int8_g32_fp32", kSigned, 8, Scale::kFp32AndZero, 32),
      plain("int8_g64_fp16", kSigned, 8, Scale::kFp16AndZero, 64),
      plain("int8_g64_bf16", kSigned, 8, Scale::kBf16AndZero, 64),
      plain("int8_g64_fp32", kSigned, 8, Scale::kFp32AndZero, 64),
      plain("int8_g128_fp16", kSigned, 8, Scale::kFp16AndZero, 128),
      plain("int8_g128_bf16", kSigned, 8, Scale::kBf16AndZero, 128),
      plain("int8_g128_fp32", kSigned, 8, Scale::kFp32AndZero, 128),
  };
}();

constexpr const FormatTraits& TraitsOf(Format format) {
  return kFormats[static_cast<size_t>(format)];
}

constexpr std::optional<Format> FormatNamed(std::string_view name) {
  for (size_t i = 0; i < kFormats.size(); ++i) {
    if (kFormats[i].name == name) return static_cast<Format>(i);
  }
  return std::nullopt;
}

static_assert(FormatNamed("q8") == Format::kQ8 && FormatNamed("mxfp4_gguf") == Format::kMxFp4Gguf);

// The blocks in a quantized row of `cols` values. The last may be short.
constexpr int64_t CountBlocks(Format format, int64_t cols) {
  const int block = TraitsOf(format).block;
  return block == 0 ? 1 : (cols + block - 1) / block;
}

// The bytes of codes, and of scales, in such a row. Interleaved blocks are whole, and count as
// codes.
constexpr int64_t CodeBytes(Format format, int64_t cols) {
  const FormatTraits& traits = TraitsOf(format);
  return traits.interleaved ? CountBlocks(format, cols) * traits.block_bytes()
                            : (cols * traits.bits() + 7) / 8;
}
constexpr int64_t ScaleBytes(Format format, int64_t cols) {
  const FormatTraits& traits = TraitsOf(format);
  return traits.interleaved ? 0 : CountBlocks(format, cols) * traits.record().size();
}

}  // namespace tileweave
