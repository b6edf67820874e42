// Arithmetic on the bytes and halves within 32-bit lanes. Compiled once per target.
#if defined(TILEWEAVE_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWEAVE_LANES_INL_H
#undef TILEWEAVE_LANES_INL_H
#else
#define TILEWEAVE_LANES_INL_H
#endif

#include <array>
#include <bit>

#include "compute/kernels/minifloat-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tileweave::internal::HWY_NAMESPACE {

struct alignas(16) ByteTable {
  std::array<int8_t, 16> bytes;
};

HWY_INLINE void PinInts(IntVec& sum, IntVec x, IntVec y) {
  FloatVec bits = FromBits(sum);
  Pin(bits, FromBits(x), FromBits(y));
  sum = BitsOf(bits);
}

// LookUp:         each byte, which is below 16, replaced by that entry of the table.
// ByteOnTop:      one byte of each lane in its highest, and zeros below.
// ShiftHalves:    each 16-bit half shifted left, and then right with its sign.
// AddHalves:      sums of the 16-bit halves, which may wrap.
// MultiplyHalves: in each lane, the sum of the two products of int16.
// MultiplyBytes:  in each half, the sum of the two products of int8. Those of `x` are positive, and
//                 small enough that it fits.

#if HWY_TARGET == HWY_SCALAR

using LaneBytes = std::array<int8_t, 4>;
using LaneHalves = std::array<int16_t, 2>;

HWY_INLINE IntVec JoinHalves(int low, int high) {
  return Int(
      std::bit_cast<int32_t>(LaneHalves{static_cast<int16_t>(low), static_cast<int16_t>(high)}));
}

HWY_INLINE IntVec LookUp(const ByteTable& table, IntVec x) {
  auto bytes = std::bit_cast<LaneBytes>(x.raw);
  for (int8_t& byte : bytes) byte = table.bytes[byte];
  return Int(std::bit_cast<int32_t>(bytes));
}

template <int kByte>
HWY_INLINE IntVec ByteOnTop(IntVec x) {
  return Int(x.raw >> (8 * kByte) << 24);
}

template <int kLeft, int kRight>
HWY_INLINE IntVec ShiftHalves(IntVec x) {
  return JoinHalves(x.raw << (16 + kLeft) >> (16 + kRight),
                    x.raw >> 16 << (16 + kLeft) >> (16 + kRight));
}

HWY_INLINE IntVec AddHalves(IntVec x, IntVec y) {
  return JoinHalves((x.raw & 0xFFFF) + (y.raw & 0xFFFF), (x.raw >> 16) + (y.raw >> 16));
}

HWY_INLINE IntVec MultiplyHalves(IntVec x, IntVec y) {
  const auto a = std::bit_cast<LaneHalves>(x.raw);
  const auto b = std::bit_cast<LaneHalves>(y.raw);
  return Int(a[0] * b[0] + a[1] * b[1]);
}

HWY_INLINE IntVec MultiplyBytes(IntVec x, IntVec y) {
  const auto a = std::bit_cast<LaneBytes>(x.raw);
  const auto b = std::bit_cast<LaneBytes>(y.raw);
  return JoinHalves(a[0] * b[0] + a[1] * b[1], a[2] * b[2] + a[3] * b[3]);
}

#else

using Int8s = hn::Repartition<int8_t, Ints>;
using Int16s = hn::Repartition<int16_t, Ints>;

HWY_INLINE IntVec LookUp(const ByteTable& table, IntVec x) {
  return hn::BitCast(Ints(), hn::TableLookupBytes(hn::LoadDup128(Int8s(), table.bytes.data()),
                                                  hn::BitCast(Int8s(), x)));
}

template <int kByte>
HWY_INLINE IntVec ByteOnTop(IntVec x) {
  if constexpr (kByte == 0) return hn::ShiftLeft<24>(x);
  if constexpr (kByte == 3) return hn::And(x, Int(-0x1000000));
  constexpr int8_t kZero = -128;
  static constexpr ByteTable kPick = {{kZero, kZero, kZero, kByte, kZero, kZero, kZero, kByte + 4,
                                       kZero, kZero, kZero, kByte + 8, kZero, kZero, kZero,
                                       kByte + 12}};
  return hn::BitCast(Ints(), hn::TableLookupBytesOr0(hn::BitCast(Int8s(), x),
                                                     hn::LoadDup128(Int8s(), kPick.bytes.data())));
}

template <int kLeft, int kRight>
HWY_INLINE IntVec ShiftHalves(IntVec x) {
  auto halves = hn::BitCast(Int16s(), x);
  if constexpr (kLeft > 0) halves = hn::ShiftLeft<kLeft>(halves);
  return hn::BitCast(Ints(), hn::ShiftRight<kRight>(halves));
}

HWY_INLINE IntVec AddHalves(IntVec x, IntVec y) {
  return hn::BitCast(Ints(), hn::Add(hn::BitCast(Int16s(), x), hn::BitCast(Int16s(), y)));
}

// Highway 1.0 has neither of these.
#if HWY_TARGET == HWY_AVX3
HWY_INLINE IntVec MultiplyHalves(IntVec x, IntVec y) { return {_mm512_madd_epi16(x.raw, y.raw)}; }
HWY_INLINE IntVec MultiplyBytes(IntVec x, IntVec y) { return {_mm512_maddubs_epi16(x.raw, y.raw)}; }
#elif HWY_TARGET == HWY_AVX2
HWY_INLINE IntVec MultiplyHalves(IntVec x, IntVec y) { return {_mm256_madd_epi16(x.raw, y.raw)}; }
HWY_INLINE IntVec MultiplyBytes(IntVec x, IntVec y) { return {_mm256_maddubs_epi16(x.raw, y.raw)}; }
#elif HWY_TARGET == HWY_SSE4
HWY_INLINE IntVec MultiplyHalves(IntVec x, IntVec y) { return {_mm_madd_epi16(x.raw, y.raw)}; }
HWY_INLINE IntVec MultiplyBytes(IntVec x, IntVec y) { return {_mm_maddubs_epi16(x.raw, y.raw)}; }
#else
HWY_INLINE IntVec MultiplyHalves(IntVec x, IntVec y) {
  const auto product = [](IntVec a, IntVec b) HWY_ATTR {
    return hn::Mul(hn::ShiftRight<16>(a), hn::ShiftRight<16>(b));
  };
  return hn::Add(product(x, y), product(hn::ShiftLeft<16>(x), hn::ShiftLeft<16>(y)));
}

HWY_INLINE IntVec MultiplyBytes(IntVec x, IntVec y) {
  const auto product = [](IntVec a, IntVec b) HWY_ATTR {
    return hn::BitCast(Ints(), hn::Mul(hn::BitCast(Int16s(), a), hn::BitCast(Int16s(), b)));
  };
  return AddHalves(product(ShiftHalves<0, 8>(x), ShiftHalves<0, 8>(y)),
                   product(ShiftHalves<8, 8>(x), ShiftHalves<8, 8>(y)));
}
#endif

#endif

}  // namespace tileweave::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
