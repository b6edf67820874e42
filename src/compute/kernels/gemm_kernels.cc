// Microkernels over packed panels.
#include <utility>

#include "base/arithmetic.h"
#include "compute/kernels/kernels.h"
#include "compute/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/kernels/gemm_kernels.cc"
#include <hwy/foreach_target.h>

#include "compute/kernels/simd-inl.h"

#if HWY_TARGET == HWY_AVX3

// Highway 1.0 has no target with VDPBF16PS, so this part enables it on top of AVX-512.
HWY_PUSH_ATTRIBUTES(HWY_TARGET_STR ",avx512bf16")
namespace tileweave::internal::HWY_NAMESPACE::bf16_dot {

#include "compute/kernels/micro_tile-inl.h"

struct DotStep {
  using A = uint16_t;
  using B = uint16_t;

  template <int kRows>
  static HWY_INLINE void Apply(const A* a, const B* b, FloatVec (&sums)[kRows][kPanelVectors]) {
    FloatVec weights[kPanelVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kPanelVectors; ++v) weights[v].raw = _mm512_load_ps(b + 2 * kLanes * v);
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      int32_t pair = 0;
      __builtin_memcpy(&pair, a + row * kDepthBlock, sizeof(pair));
      const auto x = reinterpret_cast<__m512bh>(_mm512_set1_epi32(pair));
#pragma GCC unroll 4
      for (int v = 0; v < kPanelVectors; ++v) {
        sums[row][v].raw =
            _mm512_dpbf16_ps(sums[row][v].raw, x, reinterpret_cast<__m512bh>(weights[v].raw));
        Pin(sums[row][v], {reinterpret_cast<__m512>(x)}, weights[v]);
      }
    }
  }
};

constexpr MicroKernels kKernels =
    MakeMicroKernels<DotStep>(std::make_integer_sequence<int, kMicroRows>());

}  // namespace tileweave::internal::HWY_NAMESPACE::bf16_dot
HWY_POP_ATTRIBUTES

#endif

HWY_BEFORE_NAMESPACE();
namespace tileweave::internal::HWY_NAMESPACE {
namespace {

#include "compute/kernels/micro_tile-inl.h"

// Vector `v` of row `half` of the pair of rows at `pair`, in FP32.
template <DType kType>
HWY_INLINE FloatVec Decode(const Element<kType>* pair, int half, int v) {
  if constexpr (kType == DType::kBf16) {
    const WordVec words = hn::Load(Words(), reinterpret_cast<const uint32_t*>(pair) + v * kLanes);
    return WidenHalfOfWords<kType>(words, half);
  } else {
    return LoadWidened<kType>(pair + (1 - half) * kPanelCols + v * kLanes);
  }
}

template <DType kType>
struct FmaStep {
  using A = float;
  using B = Element<kType>;

  template <int kRows>
  static HWY_INLINE void Apply(const A* a, const B* b, FloatVec (&sums)[kRows][kPanelVectors]) {
#pragma GCC unroll 2
    for (int half = 1; half >= 0; --half) {
      FloatVec weights[kPanelVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kPanelVectors; ++v) weights[v] = Decode<kType>(b, half, v);
#pragma GCC unroll 6
      for (int row = 0; row < kRows; ++row) {
        const FloatVec x = hn::Set(Floats(), a[row * kDepthBlock + half]);
#pragma GCC unroll 4
        for (int v = 0; v < kPanelVectors; ++v) {
          sums[row][v] = hn::MulAdd(x, weights[v], sums[row][v]);
          Pin(sums[row][v], x, weights[v]);
        }
      }
    }
  }
};

template <DType kType>
constexpr MicroKernels FmaKernels() {
  constexpr int kRows = kType == DType::kFp32 ? kMicroRows : kWideningMicroRows;
  return MakeMicroKernels<FmaStep<kType>>(std::make_integer_sequence<int, kRows>());
}

template <DType kType, int kRows>
void MultiplyGroup(const MicroTile& tile) {
  constexpr int kTogether = kPanelGroup / kRows;
  const Floats d;
  const int64_t depth = tile.depth;
  const auto* a = static_cast<const float*>(tile.a);
  for (int64_t first = 0; first < kPanelGroup; first += kTogether) {
    const auto* b = static_cast<const Element<kType>*>(tile.b) + first * depth * kPanelCols;
    FloatVec sums[kTogether][kRows][kPanelVectors];
    const auto each = [&](const auto& visit) HWY_ATTR {
#pragma GCC unroll 16
      for (int i = 0; i < kTogether * kRows * kPanelVectors; ++i)
        visit(sums[i / kPanelVectors / kRows][i / kPanelVectors % kRows][i % kPanelVectors], i);
    };
    each([&](FloatVec& sum, int /*i*/) HWY_ATTR { sum = hn::Zero(d); });
    for (int64_t k = 0; k < depth; k += 2) {
#pragma GCC unroll 4
      for (int panel = 0; panel < kTogether; ++panel)
        FmaStep<kType>::Apply(a + k, b + (panel * depth + k) * kPanelCols, sums[panel]);
    }
    each([&](FloatVec& sum, int i) HWY_ATTR {
      float* c = tile.c + first * kRows * kPanelCols + i * kLanes;
      hn::Store(tile.accumulate ? hn::Add(hn::Load(d, c), sum) : sum, d, c);
    });
  }
}

template <DType kType>
constexpr std::array<MicroKernel, kGroupedRows> GroupKernels() {
  if constexpr (kPanelGroup * kPanelCols > kMaxPanelCols) {
    return {};
  } else {
    return {&MultiplyGroup<kType, 1>, &MultiplyGroup<kType, 2>};
  }
}

template <DType kType>
void WidenPanel(const void* panel, int64_t depth, float* out) {
  for (int64_t k = 0; k < depth; k += 2) {
    const auto* pair = static_cast<const Element<kType>*>(panel) + k * kPanelCols;
#pragma GCC unroll 8
    for (int i = 0; i < 2 * kPanelVectors; ++i) {
      hn::Store(Decode<kType>(pair, 1 - i / kPanelVectors, i % kPanelVectors), Floats(),
                out + k * kPanelCols + i * kLanes);
    }
  }
}

double PeakLoop(int64_t iterations) {
  constexpr int kChains = kMicroRows * kPanelVectors;
  const Floats d;
  volatile float opaque = 0.5F;
  const FloatVec factor = hn::Set(d, opaque);
  FloatVec chains[kChains];
#pragma GCC unroll 24
  for (FloatVec& chain : chains) chain = hn::Set(d, opaque);
  for (int64_t i = 0; i < iterations; ++i) {
#pragma GCC unroll 24
    for (FloatVec& chain : chains) chain = hn::MulAdd(chain, factor, factor);
  }
#pragma GCC unroll 24
  for (const FloatVec& chain : chains) opaque = hn::GetLane(chain);
  return 2.0 * kChains * kLanes * static_cast<double>(iterations);
}

constexpr GemmKernels MakeTable(const MicroKernels& dot) {
  return {
      .panel_cols = kPanelCols,
      .multiply = {FmaKernels<DType::kFp32>(), FmaKernels<DType::kBf16>(),
                   FmaKernels<DType::kFp16>()},
      .dot = dot,
      .multiply_group = {GroupKernels<DType::kFp32>(), GroupKernels<DType::kBf16>(),
                         GroupKernels<DType::kFp16>()},
      .widen = {nullptr, &WidenPanel<DType::kBf16>, &WidenPanel<DType::kFp16>},
      .peak_loop = &PeakLoop,
  };
}

}  // namespace

const GemmKernels* GemmTable([[maybe_unused]] bool with_dot) {
#if HWY_TARGET == HWY_AVX3
  static constexpr GemmKernels kDotTable = MakeTable(bf16_dot::kKernels);
  if (with_dot) return &kDotTable;
#endif
  static constexpr GemmKernels kTable = MakeTable({});
  return &kTable;
}

}  // namespace tileweave::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tileweave::internal {

const GemmKernels* GemmKernelsFor(Target target, bool bf16_dot) {
  const auto table = TILEWEAVE_FOR_TARGET(target, GemmTable);
  return table != nullptr ? table(bf16_dot) : nullptr;
}

}  // namespace tileweave::internal
#endif
