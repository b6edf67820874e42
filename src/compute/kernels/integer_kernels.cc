// Integer kernels for instruction sets that have no dot product of bytes.
#include <algorithm>
#include <type_traits>

#include "compute/kernels/microkernel.h"
#include "compute/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/kernels/integer_kernels.cc"
#include <hwy/foreach_target.h>

#include "compute/kernels/slivers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tileweave::internal::HWY_NAMESPACE {
namespace {

#include "compute/kernels/integer_tile-inl.h"

// For small codes. A group's sums fit 16 bits once the excess is taken out, so they may wrap until
// then: each is of 16 products up to 16 × 127, or of 8 up to 32 × 127.
struct BytesToHalves {
  static constexpr int kVectors = kPanelVectors;
  static constexpr int kWords = kQuadsPerStep;
  static constexpr bool kSumsHalves = true;

  static constexpr int Raise(Codes codes) { return codes.has_table() ? 12 : 0; }
  static HWY_INLINE IntVec Start(int32_t word) { return Int(word); }
  static HWY_INLINE IntVec Add(IntVec sum, IntVec w, IntVec x) {
    return AddHalves(sum, MultiplyBytes(w, x));
  }
  static HWY_INLINE IntVec Finish(IntVec sum) { return MultiplyHalves(sum, Int(0x00010001)); }
};

// Two products of whole bytes would saturate 16 bits, so these take twice the multiplications.
struct HalvesToWords {
  static constexpr int kVectors = kPanelVectors;
  static constexpr int kWords = 2 * kQuadsPerStep;
  static constexpr bool kSumsHalves = false;

  static constexpr int Raise(Codes /*codes*/) { return 0; }
  static HWY_INLINE IntVec Start(int32_t /*word*/) { return Int(0); }
  static HWY_INLINE IntVec Add(IntVec sum, IntVec w, IntVec x) {
    return hn::Add(sum, MultiplyHalves(w, x));
  }
  static HWY_INLINE IntVec Finish(IntVec sum) { return sum; }
};

template <Codes kCodes>
using DotFor = std::conditional_t<kCodes.bits == 8 || kCodes.kind == CodeKind::kNonlinear,
                                  HalvesToWords, BytesToHalves>;

constexpr MicrokernelRows kIntegerTable = IntegerTable<DotFor>();

}  // namespace

std::span<const Microkernel> IntegerRows() { return kIntegerTable.rows(); }

}  // namespace tileweave::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tileweave::internal {

std::span<const Microkernel> IntegerKernelsFor(Target target) {
  const auto rows = TILEWEAVE_FOR_TARGET(target, IntegerRows);
  return rows != nullptr ? rows() : std::span<const Microkernel>();
}

}  // namespace tileweave::internal
#endif
