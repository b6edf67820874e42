// Elementwise kernels: conversion, reduction, copying and activation.
#include <algorithm>
#include <cstring>
#include <type_traits>

#include "base/arithmetic.h"
#include "compute/kernels/kernels.h"
#include "compute/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/kernels/vector_kernels.cc"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "compute/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tileweave::internal::HWY_NAMESPACE {
namespace {

template <DType kFrom, DType kTo>
HWY_INLINE void ConvertVector(const Element<kFrom>* from, const float* bias, Element<kTo>* to) {
  if constexpr (kFrom == kTo) {
    if (bias == nullptr) {  // Keeps every bit, those of a NaN included.
      const hn::Rebind<Element<kTo>, Floats> d;
      hn::StoreU(hn::LoadU(d, from), d, to);
      return;
    }
  }
  const FloatVec values = LoadWidened<kFrom>(from);
  StoreNarrowed<kTo>(bias != nullptr ? hn::Add(values, hn::LoadU(Floats(), bias)) : values, to);
}

template <DType kFrom, DType kTo>
HWY_NOINLINE void ConvertEdge(const Element<kFrom>* from, const float* bias, Element<kTo>* to,
                              int64_t count) {
  Element<kFrom> padded_from[kLanes] = {};
  float padded_bias[kLanes] = {};
  Element<kTo> padded_to[kLanes];
  std::memcpy(padded_from, from, count * sizeof(*from));
  if (bias != nullptr) std::memcpy(padded_bias, bias, count * sizeof(*bias));
  ConvertVector<kFrom, kTo>(padded_from, bias != nullptr ? padded_bias : nullptr, padded_to);
  std::memcpy(to, padded_to, count * sizeof(*to));
}

template <DType kFrom, DType kTo>
void Convert(const RowCopy& copy) {
  const int64_t whole = RoundDown(copy.cols, kLanes);
  const float* bias = copy.bias;
  for (int64_t row = 0; row < copy.rows; ++row) {
    const auto* from = static_cast<const Element<kFrom>*>(copy.from) + row * copy.from_stride;
    auto* to = static_cast<Element<kTo>*>(copy.to) + row * copy.to_stride;
    for (int64_t i = 0; i < whole; i += kLanes) {
      ConvertVector<kFrom, kTo>(from + i, bias != nullptr ? bias + i : nullptr, to + i);
    }
    if (whole == copy.cols) continue;
    ConvertEdge<kFrom, kTo>(from + whole, bias != nullptr ? bias + whole : nullptr, to + whole,
                            copy.cols - whole);
  }
  constexpr int64_t kPerLine = kCacheLine / sizeof(Element<kTo>);
  for (int64_t row = copy.rows; copy.claim_next && row < 2 * copy.rows; ++row) {
    const auto* to = static_cast<Element<kTo>*>(copy.to) + row * copy.to_stride;
    for (int64_t i = 0; i < copy.cols; i += kPerLine) PrefetchForWrite(to + i);
    PrefetchForWrite(to + copy.cols - 1);
  }
}

template <DType kFrom>
constexpr PerMatmulType<void (*)(const RowCopy&)> ConvertFrom() {
  return {&Convert<kFrom, DType::kFp32>, &Convert<kFrom, DType::kBf16>,
          &Convert<kFrom, DType::kFp16>};
}

template <ReduceOp kOp, typename T>
HWY_INLINE T Apply(T x, T y) {
  // Narrow integers are promoted to unsigned, not int, so that they wrap.
  using Wide = decltype(x + 0U);
  if constexpr (kOp == ReduceOp::kSum) return static_cast<T>(Wide{x} + Wide{y});
  if constexpr (kOp == ReduceOp::kProduct) return static_cast<T>(Wide{x} * Wide{y});
  if constexpr (kOp == ReduceOp::kAnd) return x & y;
  if constexpr (kOp == ReduceOp::kOr) return x | y;
  if constexpr (kOp == ReduceOp::kXor) return x ^ y;
  const bool keep = kOp == ReduceOp::kMin ? x <= y : x >= y;
  if constexpr (std::is_floating_point_v<T>) return (keep | __builtin_isnan(x)) ? x : y;
  return keep ? x : y;
}

// A plain loop, which the compiler vectorises for the target: Highway 1.0 lacks several of the
// integer products and comparisons.
template <ReduceOp kOp, typename T>
void Combine(const void* x, const void* y, void* out, int64_t count) {
  const auto* left = static_cast<const T*>(x);
  const auto* right = static_cast<const T*>(y);
  auto* result = static_cast<T*>(out);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) result[i] = Apply<kOp>(left[i], right[i]);
}

// Sums and products of signed integers are done on their `Unsigned` bits.
template <typename T, typename Unsigned = T>
constexpr std::array<VectorKernels::Combine, kNumReduceOps> Combiners() {
  using enum ReduceOp;
  using Bits = std::conditional_t<std::is_integral_v<T>, Unsigned, uint8_t>;  // Floats are refused.
  return {&Combine<kSum, Unsigned>, &Combine<kSum, Unsigned>, &Combine<kProduct, Unsigned>,
          &Combine<kMin, T>,        &Combine<kMax, T>,        &Combine<kAnd, Bits>,
          &Combine<kOr, Bits>,      &Combine<kXor, Bits>};
}

void StreamCopy(void* to, const void* from, size_t bytes) {
  auto* out = static_cast<uint8_t*>(to);
  const auto* in = static_cast<const uint8_t*>(from);
// Sanitizers cannot see streaming stores.
#if HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128 && !HWY_IS_ASAN && \
    !HWY_IS_TSAN
  const hn::ScalableTag<uint8_t> d;
  const size_t head = std::min(bytes, -reinterpret_cast<uintptr_t>(out) % kCacheLine);
  const size_t end = head + RoundDown(bytes - head, kCacheLine);
  std::memcpy(out, in, head);
  for (size_t i = head; i < end; i += hn::Lanes(d)) hn::Stream(hn::LoadU(d, in + i), d, out + i);
  std::memcpy(out + end, in + end, bytes - end);
  hwy::FlushStream();
#else
  std::memcpy(out, in, bytes);
#endif
}

// x · sigmoid(slope · x)
HWY_INLINE FloatVec Swish(FloatVec x, float slope) {
  const Floats d;
  const FloatVec exponent = hn::Min(hn::Mul(x, hn::Set(d, -slope)), hn::Set(d, 100));
  return hn::Div(x, hn::Add(hn::Set(d, 1), hn::Exp(d, exponent)));
}

// Calls step(x, y, out) for each vector of `out`, with kWidth vectors of `x` and one of `y`. The
// last is padded, so that all elements are computed alike.
template <int kWidth, typename Step>
HWY_INLINE void ForEachVector(const float* x, const float* y, int64_t count, float* out,
                              const Step& step) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) step(x + kWidth * i, y + i, out + i);
  if (i == count) return;
  float rest[kWidth + 2][kLanes] = {};
  std::memcpy(&rest[2], x + kWidth * i, kWidth * (count - i) * sizeof(float));
  std::copy(y + i, y + count, rest[1]);
  std::copy(out + i, out + count, rest[0]);
  step(rest[2], rest[1], rest[0]);
  std::copy_n(rest[0], count - i, out + i);
}

void SwiGlu(const float* gate, const float* up, int64_t count, float* out) {
  ForEachVector<1>(gate, up, count, out, [](const float* g, const float* u, float* to) HWY_ATTR {
    const Floats d;
    hn::StoreU(hn::Mul(Swish(hn::LoadU(d, g), 1), hn::LoadU(d, u)), d, to);
  });
}

void ClampedSwiGlu(const float* gate_up, int64_t count, float* out) {
  ForEachVector<2>(gate_up, gate_up, count, out,
                   [](const float* pairs, const float*, float* to) HWY_ATTR {
                     const Floats d;
                     const FloatVec limit = hn::Set(d, 7);
                     FloatVec gate;
                     FloatVec up;
                     hn::LoadInterleaved2(d, pairs, gate, up);
                     // Min and Max would lose NaN on some targets.
                     gate = hn::IfThenElse(hn::Gt(gate, limit), limit, gate);
                     up = hn::IfThenElse(hn::Gt(hn::Abs(up), limit), hn::CopySign(limit, up), up);
                     hn::StoreU(hn::Mul(Swish(gate, 1.702F), hn::Add(up, hn::Set(d, 1))), d, to);
                   });
}

void AddScaled(const float* from, const float* bias, float factor, int64_t count, float* to) {
  ForEachVector<1>(
      from, bias != nullptr ? bias : from, count, to,
      [=](const float* x, const float* b, float* sum) HWY_ATTR {
        const Floats d;
        const FloatVec value =
            bias != nullptr ? hn::Add(hn::LoadU(d, x), hn::LoadU(d, b)) : hn::LoadU(d, x);
        hn::StoreU(hn::Add(hn::LoadU(d, sum), hn::Mul(value, hn::Set(d, factor))), d, sum);
      });
}

}  // namespace

const VectorKernels* VectorTable() {
  using enum DType;
  static constexpr VectorKernels kTable = {
      .convert = {ConvertFrom<kFp32>(), ConvertFrom<kBf16>(), ConvertFrom<kFp16>()},
      .combine = {{Combiners<float>(),
                   {},
                   {},
                   Combiners<double>(),
                   Combiners<int8_t, uint8_t>(),
                   Combiners<uint8_t>(),
                   Combiners<int16_t, uint16_t>(),
                   Combiners<uint16_t>(),
                   Combiners<int32_t, uint32_t>(),
                   Combiners<uint32_t>(),
                   Combiners<int64_t, uint64_t>(),
                   Combiners<uint64_t>()}},
      .stream_copy = &StreamCopy,
      .swiglu = &SwiGlu,
      .clamped_swiglu = &ClampedSwiGlu,
      .add_scaled = &AddScaled,
  };
  return &kTable;
}

}  // namespace tileweave::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tileweave::internal {

const VectorKernels* VectorKernelsFor(Target target) {
  const auto table = TILEWEAVE_FOR_TARGET(target, VectorTable);
  return table != nullptr ? table() : nullptr;
}

}  // namespace tileweave::internal
#endif
