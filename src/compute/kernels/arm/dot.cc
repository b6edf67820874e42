// Integer kernels on Arm's SDOT and SMMLA. Those are written as assembly, since compilers disagree
// on how a function enables their intrinsics.
#include <algorithm>

#include "compute/kernels/microkernel.h"
#include "compute/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/kernels/arm/dot.cc"
#include <hwy/foreach_target.h>

#include "compute/kernels/slivers-inl.h"

#if HWY_TARGET == HWY_NEON

// The assembler has these from Armv8.2 on. A later architecture must stay as it is.
#ifdef __ARM_FEATURE_DOTPROD
#define TILEWEAVE_ENABLE(extension) ".arch_extension " extension "\n"
#else
#define TILEWEAVE_ENABLE(extension) ".arch armv8.2-a+" extension "\n"
#endif

HWY_BEFORE_NAMESPACE();
namespace tileweave::internal::HWY_NAMESPACE {
namespace {

#include "compute/kernels/integer_tile-inl.h"

// Unsigned codes are below 128, and so pass as signed.
struct Sdot {
  static constexpr int kWords = kQuadsPerStep;
  static constexpr int kVectors = 4;
  static constexpr bool kSumsHalves = false;

  static constexpr int Raise(Codes /*codes*/) { return 0; }
  static HWY_INLINE IntVec Start(int32_t word) { return Int(word); }
  static HWY_INLINE IntVec Add(IntVec sum, IntVec w, IntVec x) {
    asm(TILEWEAVE_ENABLE("dotprod") "sdot %0.4s, %1.16b, %2.16b"
        : "+w"(sum.raw)
        : "w"(w.raw), "w"(x.raw));
    return sum;
  }
  static HWY_INLINE IntVec Finish(IntVec sum) { return sum; }
};

// Eight values of two rows meet those of two columns, in a vector of 2 × 2 sums.
struct Smmla : Sdot {
  static constexpr bool kMultipliesMatrices = true;

  static HWY_INLINE void AddMatrices(IntVec& sum, IntVec rows, IntVec cols) {
    asm(TILEWEAVE_ENABLE("i8mm") "smmla %0.4s, %1.16b, %2.16b"
        : "+w"(sum.raw)
        : "w"(rows.raw), "w"(cols.raw));
  }

  // Between the sums of two rows, and those of their first and their last two columns.
  static HWY_INLINE void Exchange(IntVec& first, IntVec& second) {
    const IntVec low = hn::ConcatLowerLower(Ints(), second, first);
    second = hn::ConcatUpperUpper(Ints(), second, first);
    first = low;
  }

  template <int kCount, int64_t kPitch, typename Weights, int kSumRows>
  static HWY_INLINE void AddWords(const Weights& weights, int first, const StepOfA<kWords>* a,
                                  IntVec (&sums)[kSumRows][kVectors]) {
    const Ints d;
    constexpr int kPairs = (kSumRows + 1) / 2;
    IntVec spare[kVectors];  // An odd row is paired with itself.
    const auto second = [&](int pair, int v) HWY_ATTR -> IntVec& {
      return 2 * pair + 1 < kSumRows ? sums[2 * pair + 1][v] : spare[v];
    };
    const auto exchange_all = [&]() HWY_ATTR {
#pragma GCC unroll 12
      for (int i = 0; i < kPairs * kVectors; ++i)
        Exchange(sums[i / kVectors * 2][i % kVectors], second(i / kVectors, i % kVectors));
    };
    for (IntVec& each : spare) each = hn::Zero(d);
    exchange_all();
#pragma GCC unroll 4
    for (int i = first; i < first + kCount; i += 2) {
      IntVec rows[kPairs];
#pragma GCC unroll 3
      for (int pair = 0; pair < kPairs; ++pair) {
        const int other = std::min(2 * pair + 1, kSumRows - 1);
        rows[pair] = hn::Combine(d, hn::LoadU(hn::Half<Ints>(), a[other * kPitch].words + i),
                                 hn::LoadU(hn::Half<Ints>(), a[2 * pair * kPitch].words + i));
      }
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const IntVec left = hn::InterleaveLower(d, weights.Word(i, v), weights.Word(i + 1, v));
        const IntVec right = hn::InterleaveUpper(d, weights.Word(i, v), weights.Word(i + 1, v));
#pragma GCC unroll 3
        for (int pair = 0; pair < kPairs; ++pair) {
          AddMatrices(sums[2 * pair][v], rows[pair], left);
          AddMatrices(second(pair, v), rows[pair], right);
        }
      }
    }
    exchange_all();
  }
};

template <Codes>
using SdotFor = Sdot;
template <Codes>
using SmmlaFor = Smmla;

}  // namespace

constexpr MicrokernelRows kDotTable = IntegerTable<SdotFor>();
constexpr MicrokernelRows kI8mmTable = IntegerTable<SmmlaFor>();

}  // namespace tileweave::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

#if HWY_ONCE
namespace tileweave::internal {

std::span<const Microkernel> DotprodKernelsFor(Target /*target*/) {
  return N_NEON::kDotTable.rows();
}
std::span<const Microkernel> I8mmKernelsFor(Target /*target*/) { return N_NEON::kI8mmTable.rows(); }

}  // namespace tileweave::internal
#endif
