// Integer kernels on VPDPBUSD, for AVX-VNNI and AVX-512 VNNI. Highway 1.0 has neither, so this
// enables the instruction on top of its targets for AVX2 and AVX-512.
#include <algorithm>

#include "compute/kernels/microkernel.h"
#include "compute/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/kernels/x86/vnni.cc"
#include <hwy/foreach_target.h>

#include "compute/kernels/slivers-inl.h"

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3

#if HWY_TARGET == HWY_AVX2
HWY_PUSH_ATTRIBUTES(HWY_TARGET_STR ",avxvnni")
#else
HWY_PUSH_ATTRIBUTES(HWY_TARGET_STR ",avx512vnni")
#endif
namespace tileweave::internal::HWY_NAMESPACE {
namespace {

#include "compute/kernels/integer_tile-inl.h"

struct Vnni {
  static constexpr int kWords = kQuadsPerStep;
  // Twelve sums cover the instruction's latency.
  static constexpr int kVectors = 2;
  static constexpr bool kSumsHalves = false;
#if HWY_TARGET == HWY_AVX3
  static constexpr bool kHoldsLargeTiles = true;
#endif

  static constexpr int Raise(Codes codes) { return codes.kind == CodeKind::kUnsigned ? 0 : 128; }
  static HWY_INLINE IntVec Start(int32_t word) { return Int(word); }
  static HWY_INLINE IntVec Add(IntVec sum, IntVec w, IntVec x) {
#if HWY_TARGET == HWY_AVX2
    return {_mm256_dpbusd_avx_epi32(sum.raw, w.raw, x.raw)};
#else
    return {_mm512_dpbusd_epi32(sum.raw, w.raw, x.raw)};
#endif
  }
  static HWY_INLINE IntVec Finish(IntVec sum) { return sum; }
};

template <Codes>
using DotFor = Vnni;

}  // namespace

constexpr MicrokernelRows kVnniTable = IntegerTable<DotFor>();

}  // namespace tileweave::internal::HWY_NAMESPACE
HWY_POP_ATTRIBUTES

#endif

#if HWY_ONCE
namespace tileweave::internal {

std::span<const Microkernel> VnniKernelsFor(Target target) {
#if HWY_TARGETS & HWY_AVX3
  if (target == Target::kAvx512) return N_AVX3::kVnniTable.rows();
#endif
  return target == Target::kAvx2 ? N_AVX2::kVnniTable.rows() : std::span<const Microkernel>();
}

}  // namespace tileweave::internal
#endif
