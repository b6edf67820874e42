// Conversions between FP32 and the narrow formats.
#include <algorithm>
#include <cstring>

#include "base/hifloat8.h"
#include "compute/kernels/codec.h"
#include "compute/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/kernels/codec_kernels.cc"
#include <hwy/foreach_target.h>

#include "compute/kernels/minifloat-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tileweave::internal::HWY_NAMESPACE {
namespace {

HWY_INLINE IntVec EncodeHiFloat8(FloatVec values, bool saturate) {
  namespace hif8 = hifloat8;
  const IntVec magnitude = MagnitudeBits(values);
  const IntVec key =
      hn::Min(hn::Max(hn::ShiftRight<hif8::kKeyShift>(magnitude), Int(hif8::kFirstKey)),
              Int(hif8::kLastKey));
  IntVec code = hn::GatherIndex(Ints(), hif8::kCodes.data(), hn::Sub(key, Int(hif8::kFirstKey)));
  if (saturate)
    code = hn::IfThenElse(hn::Eq(code, Int(hif8::kInfinity)), Int(hif8::kLargest), code);
  const IntVec sign = hn::And(hn::ShiftRight<31>(BitsOf(values)), Int(0x80));
  code = hn::IfThenZeroElse(hn::Eq(code, Int(0)), hn::Or(code, sign));
  return hn::IfThenElse(hn::Gt(magnitude, Int(kInfinityBits)), Int(hif8::kNan), code);
}

template <Code kCode>
void EncodeAll(const float* values, int64_t count, bool saturate, uint8_t* codes) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const FloatVec x = hn::LoadU(Floats(), values + i);
    if constexpr (kCode == Code::kHiFloat8) {
      StoreCodes(EncodeHiFloat8(x, saturate), codes + i);
    } else {
      StoreCodes(Minifloat<kCode>::Encode(x, saturate), codes + i);
    }
  }
}

template <Code kCode>
void DecodeAll(const uint8_t* codes, int64_t count, float* values) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const IntVec x = LoadCodes(codes + i);
    if constexpr (kCode == Code::kHiFloat8) {
      hn::StoreU(hn::GatherIndex(Floats(), hifloat8::kValues.data(), x), Floats(), values + i);
    } else if constexpr (kCode == Code::kE8M0) {
      hn::StoreU(DecodeE8M0(x), Floats(), values + i);
    } else {
      hn::StoreU(Minifloat<kCode>::Decode(x), Floats(), values + i);
    }
  }
}

HWY_INLINE uint32_t Largest(const float* values, int64_t count) {
  IntVec largest = Int(0);
  for (int64_t i = 0; i < count; i += kLanes)
    largest = hn::Max(largest, MagnitudeBits(hn::LoadU(Floats(), values + i)));
  return hn::GetLane(hn::MaxOfLanes(Ints(), largest));
}

// For a block whose largest magnitude is finite. At most 253.
template <Code kCode>
HWY_INLINE int ScaleByte(int32_t largest, ScaleRule rule) {
  constexpr int32_t kLimit = Minifloat<kCode>::kLargestBits;
  if (rule == ScaleRule::kFloor) return std::max((largest >> 23) - (kLimit >> 23) + 127, 0);
  constexpr float kInverse = 1 / std::bit_cast<float>(kLimit);
  const auto needed = std::bit_cast<int32_t>(std::bit_cast<float>(largest) * kInverse);
  return needed <= 0x400000 ? 0 : (needed + 0x7FFFFF) >> 23;
}

template <Code kCode>
void QuantizeBlocks(const float* values, int64_t count, ScaleRule rule, uint8_t* codes,
                    uint8_t* scales) {
  for (int64_t first = 0; first < count; first += kMxBlock) {
    const auto largest = static_cast<int32_t>(Largest(values + first, kMxBlock));
    if (largest >= kInfinityBits) {
      *scales++ = 0xFF;
      std::memset(codes + first, 0, kMxBlock);
      continue;
    }
    const int scale = ScaleByte<kCode>(largest, rule);
    *scales++ = static_cast<uint8_t>(scale);
    const FloatVec inverse = hn::Set(Floats(), PowerOfTwo(127 - scale));
    for (int64_t i = first; i < first + kMxBlock; i += kLanes) {
      const FloatVec scaled = hn::Mul(hn::LoadU(Floats(), values + i), inverse);
      StoreCodes(Minifloat<kCode>::Encode(scaled, /*saturate=*/true), codes + i);
    }
  }
}

template <Code kCode>
void DequantizeBlocks(const uint8_t* codes, const uint8_t* scales, int64_t count, float* values) {
  for (int64_t first = 0; first < count; first += kMxBlock) {
    const FloatVec scale = DecodeE8M0(Int(*scales++));
    for (int64_t i = first; i < first + kMxBlock; i += kLanes)
      hn::StoreU(hn::Mul(Minifloat<kCode>::Decode(LoadCodes(codes + i)), scale), Floats(),
                 values + i);
  }
}

HWY_INLINE void RoundToInt8(const float* values, int64_t count, float scale, uint8_t* codes) {
  if (!(scale > 0)) return void(std::memset(codes, 0, count));
  const Floats d;
  // Adding this leaves the nearest integer in the last bits of the sum.
  const FloatVec anchor = hn::Set(d, 0x1.8p23F);
  for (int64_t i = 0; i < count; i += kLanes) {
    const FloatVec x = hn::Div(hn::LoadU(d, values + i), hn::Set(d, scale));
    StoreCodes(BitsOf(hn::Add(hn::Min(hn::Max(x, hn::Set(d, -127)), hn::Set(d, 127)), anchor)),
               codes + i);
  }
}

void QuantizeToQ8(const float* values, int64_t count, uint8_t* codes, std::byte* scales) {
  for (int64_t first = 0; first < count; first += kMxBlock, scales += sizeof(float)) {
    const float scale = Int8ScaleFor(Largest(values + first, kMxBlock));
    std::memcpy(scales, &scale, sizeof(scale));
    RoundToInt8(values + first, kMxBlock, scale, codes + first);
  }
}

}  // namespace

const CodecKernels* CodecTable() {
  using enum Code;
  static constexpr CodecKernels kTable = {
      .encode = {&EncodeAll<kE4M3>, &EncodeAll<kE5M2>, &EncodeAll<kE2M1>, &EncodeAll<kHiFloat8>},
      .decode = {&DecodeAll<kE4M3>, &DecodeAll<kE5M2>, &DecodeAll<kE2M1>, &DecodeAll<kHiFloat8>,
                 &DecodeAll<kE8M0>},
      .quantize = {&QuantizeBlocks<kE4M3>, &QuantizeBlocks<kE5M2>, &QuantizeBlocks<kE2M1>},
      .dequantize = {&DequantizeBlocks<kE4M3>, &DequantizeBlocks<kE5M2>, &DequantizeBlocks<kE2M1>},
      .largest = &Largest,
      .round_to_int8 = &RoundToInt8,
      .quantize_q8 = &QuantizeToQ8,
  };
  return &kTable;
}

}  // namespace tileweave::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tileweave::internal {

const CodecKernels* CodecKernelsFor(Target target) {
  const auto table = TILEWEAVE_FOR_TARGET(target, CodecTable);
  return table != nullptr ? table() : nullptr;
}

}  // namespace tileweave::internal
#endif
