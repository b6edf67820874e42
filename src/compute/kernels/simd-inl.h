// Vector types, and loads and stores that convert to and from FP32. Compiled once per target.
#if defined(TILEWEAVE_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWEAVE_SIMD_INL_H
#undef TILEWEAVE_SIMD_INL_H
#else
#define TILEWEAVE_SIMD_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <cstdint>
#include <type_traits>

#include "base/half.h"
#include "compute/kernels/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace tileweave::internal::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using Halves = hn::Rebind<uint16_t, Floats>;
using FloatVec = hn::Vec<Floats>;
using WordVec = hn::Vec<Words>;
using HalfVec = hn::Vec<Halves>;

inline constexpr int64_t kLanes = hn::MaxLanes(Floats());
inline constexpr int kPanelVectors = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;
inline constexpr int64_t kPanelCols = kPanelVectors * kLanes;
static_assert(kMaxPanelCols % kPanelCols == 0);

template <DType kType>
using Element = std::conditional_t<kType == DType::kFp32, float, uint16_t>;

HWY_INLINE void PrefetchToL2(const void* address) { __builtin_prefetch(address, 0, 2); }

// Makes the compiler finish `v` here, in a register, while it still holds `x` and `y`. Left alone,
// GCC shuffles a microkernel's sums between registers until it spills them, and reads weights out
// of order, which defeats the hardware's prefetcher.
HWY_INLINE void Pin([[maybe_unused]] FloatVec& v, [[maybe_unused]] FloatVec x,
                    [[maybe_unused]] FloatVec y) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  asm volatile("" : "+v"(v.raw) : "v"(x.raw), "v"(y.raw));
#elif HWY_TARGET == HWY_NEON
  asm volatile("" : "+w"(v.raw) : "w"(x.raw), "w"(y.raw));
#endif
}

// Also takes the line away from other cores' caches.
HWY_INLINE void PrefetchForWrite(const void* address) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  asm volatile("prefetchw (%0)" : : "r"(address));  // Haswell ignores it.
#else
  __builtin_prefetch(address, 1);
#endif
}

// Highway's emulation of FP16 conversions mishandles infinity and NaN, so targets without the
// instructions convert lane by lane.
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON

HWY_INLINE FloatVec WidenFp16(HalfVec bits) {
  return hn::PromoteTo(Floats(), hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), bits));
}

HWY_INLINE HalfVec NarrowToFp16(FloatVec values) {
  return hn::BitCast(Halves(), hn::DemoteTo(hn::Rebind<hwy::float16_t, Floats>(), values));
}

#else

HWY_INLINE FloatVec WidenFp16(HalfVec bits) {
  uint16_t narrow[kLanes];
  float wide[kLanes];
  hn::StoreU(bits, Halves(), narrow);
  for (int64_t i = 0; i < kLanes; ++i) wide[i] = Fp16ToFloat(narrow[i]);
  return hn::LoadU(Floats(), wide);
}

HWY_INLINE HalfVec NarrowToFp16(FloatVec values) {
  uint16_t narrow[kLanes];
  float wide[kLanes];
  hn::StoreU(values, Floats(), wide);
  for (int64_t i = 0; i < kLanes; ++i) narrow[i] = FloatToFp16(wide[i]);
  return hn::LoadU(Halves(), narrow);
}

#endif

HWY_INLINE HalfVec NarrowToBf16(FloatVec values) {
  const Words d;
  const WordVec bits = hn::BitCast(d, values);
  const WordVec odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(d, 1));
  const WordVec rounded = hn::Add(bits, hn::Add(odd, hn::Set(d, 0x7FFF)));
  const WordVec quiet = hn::Or(bits, hn::Set(d, 0x400000));
  const WordVec result = hn::IfThenElse(hn::RebindMask(d, hn::IsNaN(values)), quiet, rounded);
  return hn::TruncateTo(Halves(), hn::ShiftRight<16>(result));
}

// The 16-bit float in the low (half 0) or high (half 1) part of each word, as bits.
HWY_INLINE HalfVec HalfOfWords(WordVec words, int half) {
  return hn::TruncateTo(Halves(), half == 0 ? words : hn::ShiftRight<16>(words));
}

// The same, as FP32.
template <DType kType>
HWY_INLINE FloatVec WidenHalfOfWords(WordVec words, int half) {
  if constexpr (kType == DType::kBf16) {
    return hn::BitCast(Floats(), half == 0 ? hn::ShiftLeft<16>(words)
                                           : hn::And(words, hn::Set(Words(), 0xFFFF0000)));
  } else {
    return WidenFp16(HalfOfWords(words, half));
  }
}

template <DType kType>
HWY_INLINE FloatVec LoadWidened(const Element<kType>* from) {
  if constexpr (kType == DType::kFp32) {
    return hn::LoadU(Floats(), from);
  } else if constexpr (kType == DType::kBf16) {
    return WidenHalfOfWords<kType>(hn::PromoteTo(Words(), hn::LoadU(Halves(), from)), 0);
  } else {
    return WidenFp16(hn::LoadU(Halves(), from));
  }
}

template <DType kType>
HWY_INLINE void StoreNarrowed(FloatVec values, Element<kType>* to) {
  if constexpr (kType == DType::kFp32) {
    hn::StoreU(values, Floats(), to);
  } else {
    hn::StoreU(kType == DType::kBf16 ? NarrowToBf16(values) : NarrowToFp16(values), Halves(), to);
  }
}

}  // namespace tileweave::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
