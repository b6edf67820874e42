#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <variant>

#include "compute/kernels/kernels.h"
#include "compute/kernels/slivers.h"

// A row of the table of microkernels, and the contracts of the three kinds that there are. For a
// tile, the driver takes the first row that matches. No result depends on how many rows a tile has.
namespace tileweave::internal {

// Multiplies floating-point panels; see kernels.h. The last row of every format is one of these.
struct PanelKernel {
  const MicroKernels* run = nullptr;
  DType a_type = DType::kFp32;
  bool widens = false;  // Each panel is first rewritten in FP32.
};

// Multiplies FP32 rows by a regular weight that it decodes in registers. The sums are those of a
// PanelKernel, to the bit.
//
// With E8M0 scales it does not scale each code. It keeps a sum in units of the current block's
// scale, which rounds alike as long as nothing overflows or underflows. For that, `a` is multiplied
// by InputFactor, and the largest magnitude of each of its rows is zero or within these bounds.
constexpr float InputFactor(Format format) {
  const FormatTraits& traits = TraitsOf(format);
  return IsFp8(traits.codes) && traits.scales == ScaleKind::kE8M0 ? 0x1p88F : 1;
}
inline constexpr float kLeastInput = 0x1p-38F;
inline constexpr float kGreatestInput = 0x1p38F;

inline constexpr int kExactMicroRows = 4;
// Every micro tile decodes the weight again, which beyond this costs more than widening it once.
inline constexpr int kExactRows = 2 * kExactMicroRows;

struct ExactTile {
  const float* a = nullptr;  // [rows][kDepthBlock], padded with zeros to whole steps.
  QuantizedPanel b{};
  float* c = nullptr;  // [rows][kQuantizedCols]
  bool accumulate = false;
  Range prefetch = {};  // The steps to fetch of the panel that follows in memory.
};

struct ExactKernel {
  std::array<void (*)(const ExactTile&), kExactMicroRows> run{};  // By rows - 1.
};

// Multiplies int8 rows in integers. For each GroupRows in turn, with I the exact sum of products,
// and S that of the activations' codes:
//
//   sum += (I × the weight's scale + S × its offset) × the activations' scale
//
// The sums of each depth block start from zero, and are added first to last. If both operands have
// one scale for all of K, it is not `scaled`: C is the int32 sum, and its caller applies both.

// One row of activations, over one depth block.
struct IntegerRow {
  const int8_t* codes;
  int64_t count;
  std::span<const float, kDepthBlock / kStep> scales;  // Of each step.
};

struct IntegerTile {
  const std::byte* a = nullptr;  // Rows from `pack_a`.
  QuantizedPanel b{};
  int64_t col = 0;                   // Where the strip begins in the panel.
  const std::byte* strip = nullptr;  // From `unpack_b`.
  const PanelScales* scales = nullptr;
  float* c = nullptr;  // [rows][kQuantizedCols]
  bool accumulate = false;
  // For every step, a kernel of more than kStreamingRows prefetches the next so many lines from
  // `prefetch`, and those of the strip's other planes.
  const std::byte* prefetch = nullptr;
  int64_t prefetch_lines = 0;
};

inline constexpr int kTallRows = 8;

struct IntegerKernel {
  bool scaled = true;
  int64_t row_bytes = 0;
  int64_t strip_cols = 0;  // One call computes so many columns.
  void (*pack_a)(const IntegerRow& row, std::byte* to) = nullptr;
  // Rewrites a strip's codes in at most two bytes each. Null if `run` decodes them in registers.
  void (*unpack_b)(const QuantizedPanel& b, int64_t col, std::byte* strip) = nullptr;
  std::array<void (*)(const IntegerTile&), kTallRows> run{};  // By rows - 1.
  // Runs its multiply-adds on registers alone, and returns how many operations they were.
  double (*peak_loop)(int64_t iterations) = nullptr;
};

struct Microkernel {
  static constexpr int64_t kAny = std::numeric_limits<int64_t>::max();

  Format weight = Format::kFp32;
  std::optional<Format> activations = std::nullopt;  // By default any, which are read as FP32.
  int64_t most_rows = kAny;
  int64_t most_depth = kAny;
  int micro_rows = kMicroRows;  // The most that one call computes.
  std::variant<PanelKernel, ExactKernel, IntegerKernel> kernel = {};
};

// Collects rows at compile time.
class MicrokernelRows {
 public:
  constexpr void Add(const Microkernel& row) { rows_.at(count_++) = row; }
  constexpr std::span<const Microkernel> rows() const { return {rows_.data(), count_}; }

 private:
  std::array<Microkernel, 4 * kNumFormats> rows_{};
  size_t count_ = 0;
};

// Empty if this build has no such target. The first two use only what the target itself has.
std::span<const Microkernel> ExactKernelsFor(Target target);
std::span<const Microkernel> IntegerKernelsFor(Target target);
std::span<const Microkernel> VnniKernelsFor(Target target);
std::span<const Microkernel> DotprodKernelsFor(Target target);
std::span<const Microkernel> I8mmKernelsFor(Target target);

}  // namespace tileweave::internal
