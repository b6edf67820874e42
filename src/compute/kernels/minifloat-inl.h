// E4M3, E5M2, E2M1 and E8M0, one code in each 32-bit lane. Compiled once per target.
#if defined(TILEWEAVE_MINIFLOAT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWEAVE_MINIFLOAT_INL_H
#undef TILEWEAVE_MINIFLOAT_INL_H
#else
#define TILEWEAVE_MINIFLOAT_INL_H
#endif

#include <bit>

#include "base/float_layout.h"
#include "compute/kernels/codec.h"
#include "compute/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tileweave::internal::HWY_NAMESPACE {

using Ints = hn::RebindToSigned<Floats>;
using IntVec = hn::Vec<Ints>;

inline constexpr int32_t kInfinityBits = 0x7F800000;
inline constexpr int32_t kNanBits = 0x7FC00000;

constexpr float PowerOfTwo(int exponent) { return std::bit_cast<float>((exponent + 127) << 23); }

HWY_INLINE IntVec Int(int32_t value) { return hn::Set(Ints(), value); }
HWY_INLINE IntVec BitsOf(FloatVec values) { return hn::BitCast(Ints(), values); }
HWY_INLINE FloatVec FromBits(IntVec bits) { return hn::BitCast(Floats(), bits); }
HWY_INLINE IntVec MagnitudeBits(FloatVec values) {
  return hn::And(BitsOf(values), Int(0x7FFFFFFF));
}

HWY_INLINE IntVec LoadCodes(const void* from) {
  const auto bytes = hn::LoadU(hn::Rebind<uint8_t, Ints>(), static_cast<const uint8_t*>(from));
  return hn::PromoteTo(Ints(), bytes);
}

// The low byte of each lane.
HWY_INLINE void StoreCodes(IntVec codes, uint8_t* to) {
  const hn::Rebind<uint8_t, Ints> bytes;
  hn::StoreU(hn::TruncateTo(bytes, hn::BitCast(Words(), codes)), bytes, to);
}

template <Code kCode>
struct Minifloat {
  static constexpr FloatLayout kLayout =
      LayoutOf(kCode == Code::kE4M3   ? internal::Element::kE4M3
               : kCode == Code::kE5M2 ? internal::Element::kE5M2
                                      : internal::Element::kE2M1Pair);
  static constexpr int kExponentBits = kLayout.exponent_bits;
  static constexpr int kFractionBits = kLayout.fraction_bits;
  static constexpr int kSignBit = kLayout.sign_bit();
  static constexpr int kDropped = kLayout.dropped_bits();
  static constexpr int kBias = kLayout.bias;
  static constexpr int kLargestCode = kLayout.largest;
  static constexpr int32_t kLargestBits = (kLargestCode << kDropped) + ((127 - kBias) << 23);
  static constexpr int kLeastExponent = 1 - kBias - kFractionBits;  // Of a subnormal.

  static HWY_INLINE IntVec Encode(FloatVec values, bool saturate) {
    const IntVec magnitude = MagnitudeBits(values);
    const IntVec capped = hn::Min(magnitude, Int(kInfinityBits));
    const IntVec odd = hn::And(hn::ShiftRight<kDropped>(capped), Int(1));
    const IntVec normal = hn::ShiftRight<kDropped>(
        hn::Add(hn::Add(capped, odd), Int((1 << (kDropped - 1)) - 1 - ((127 - kBias) << 23))));
    // Adding this leaves a subnormal's code, rounded, in the last bits of the sum.
    const FloatVec anchor = hn::Set(Floats(), PowerOfTwo(kLeastExponent + 23));
    const IntVec subnormal = hn::Sub(BitsOf(hn::Add(FromBits(capped), anchor)), BitsOf(anchor));
    IntVec code = hn::IfThenElse(hn::Lt(capped, Int((128 - kBias) << 23)), subnormal, normal);
    code = hn::Min(code, Int(saturate ? kLargestCode : kLayout.overflow));
    code = hn::IfThenElse(hn::Gt(magnitude, capped), Int(kCode == Code::kE2M1 ? 0 : 0x7F), code);
    return hn::Or(code, hn::And(hn::ShiftRight<31>(BitsOf(values)), Int(1 << kSignBit)));
  }

  // Ignores the bits above the sign.
  static HWY_INLINE FloatVec Decode(IntVec codes) {
    const IntVec magnitude = hn::And(codes, Int((1 << kSignBit) - 1));
    const IntVec normal = hn::Add(hn::ShiftLeft<kDropped>(magnitude), Int((127 - kBias) << 23));
    const FloatVec subnormal =
        hn::Mul(hn::ConvertTo(Floats(), magnitude), hn::Set(Floats(), PowerOfTwo(kLeastExponent)));
    IntVec bits =
        hn::IfThenElse(hn::Lt(magnitude, Int(1 << kFractionBits)), BitsOf(subnormal), normal);
    if constexpr (kCode != Code::kE2M1)
      bits = hn::IfThenElse(hn::Gt(magnitude, Int(kLargestCode)), Int(kNanBits), bits);
    if constexpr (kLayout.has_infinity())
      bits = hn::IfThenElse(hn::Eq(magnitude, Int(kLayout.overflow)), Int(kInfinityBits), bits);
    return FromBits(hn::Or(bits, hn::ShiftLeft<31>(hn::ShiftRight<kSignBit>(codes))));
  }
};

// Bytes 0 and 255 are the two that need a bit of the fraction: a denormal, and NaN.
HWY_INLINE FloatVec DecodeE8M0(IntVec codes) {
  const auto extreme = hn::Eq(hn::And(hn::Add(codes, Int(1)), Int(0xFE)), Int(0));
  return FromBits(hn::Or(hn::ShiftLeft<23>(codes), hn::IfThenElseZero(extreme, Int(0x400000))));
}

}  // namespace tileweave::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
