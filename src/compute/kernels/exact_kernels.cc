// Every ExactKernel: a few FP32 rows times slivers that are decoded in registers.
#include <algorithm>

#include "compute/kernels/microkernel.h"
#include "compute/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/kernels/exact_kernels.cc"
#include <hwy/foreach_target.h>

#include "compute/kernels/slivers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tileweave::internal::HWY_NAMESPACE {
namespace {

// Few rows take more columns, to hide the latency of an addition and to read several streams.
constexpr int VectorsFor(int rows) {
  return std::min<int>((rows <= kStreamingRows && kLanes > 1 ? 2 : 1) * kPanelVectors,
                       kQuantizedCols / kLanes);
}

template <Format kFormat, int kRows>
struct Exact {
  static constexpr FormatTraits kTraits = TraitsOf(kFormat);
  static constexpr bool kScalesSums = kTraits.scales == ScaleKind::kE8M0;  // Or else each code.
  static constexpr int kVectors = VectorsFor(kRows);
  // As many vectors at a time as fit in 16 registers beside the sums.
  static constexpr int kGroup = kRows == 1 && kScalesSums ? std::min(kVectors, 4) : 2;
  using Reader = SliverReader<CodesOf(kFormat)>;
  using Sums = FloatVec[kRows][kVectors];

  static HWY_INLINE IntVec ScaleCodes(const Reader& reader, int64_t step, int v) {
    return LoadCodes(reader.Piece(step, 1, v));
  }

  template <int kByte>
  static HWY_INLINE void AddRow(const float* a, const IntVec (&codes)[kGroup],
                                const FloatVec* scales, int v, Sums& sums) {
    FloatVec weights[kGroup];
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      const FloatVec x = hn::Set(Floats(), a[row * kDepthBlock + kByte]);
#pragma GCC unroll 4
      for (int i = 0; i < kGroup; ++i) {
        if (row == 0) weights[i] = RawValue<kTraits.codes, kByte>(codes[i]);
        if (row == 0 && !kScalesSums) weights[i] = hn::Mul(weights[i], scales[v + i]);
        sums[row][v + i] = hn::MulAdd(x, weights[i], sums[row][v + i]);
        Pin(sums[row][v + i], x, weights[i]);
      }
    }
  }

  // Moves the reader past the step.
  static HWY_INLINE void AddStep(const float* a, int64_t step, Reader& reader, Sums& sums) {
    FloatVec scales[kVectors];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      if constexpr (kScalesSums) {  // From the last block's units to this one's.
        const IntVec change = hn::Sub(ScaleCodes(reader, std::max<int64_t>(step - 1, 0), v),
                                      ScaleCodes(reader, step, v));
        scales[v] = FromBits(hn::ShiftLeft<23>(hn::Add(change, Int(127))));
#pragma GCC unroll 4
        for (int row = 0; row < kRows; ++row) sums[row][v] = hn::Mul(sums[row][v], scales[v]);
      } else {
        const int64_t record = step * kStep / (kTraits.block == 0 ? kDepthBlock : kTraits.block);
        const auto* scale = reinterpret_cast<const float*>(reader.Piece(4 * record, 4, v));
        scales[v] =
            hn::Mul(hn::Load(Floats(), scale), hn::Set(Floats(), DecodingFactor(kTraits.codes)));
      }
    }
    constexpr int kLinesAhead = 12;
    constexpr int kLinesPerOctet = kTraits.bits() / 4;
#pragma GCC unroll 1
    for (int octet = 0; octet < kStep / 8; ++octet, reader.SkipLines(kLinesPerOctet)) {
      for (int line = 0; kRows <= kStreamingRows && line < kLinesPerOctet; ++line)
        reader.PrefetchLine(kLinesAhead + line, kVectors * kLanes);
#pragma GCC unroll 2
      for (int quad = 0; quad < 2; ++quad, a += 4) {
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; v += kGroup) {
          IntVec codes[kGroup];
#pragma GCC unroll 4
          for (int i = 0; i < kGroup; ++i) codes[i] = reader.Integers(quad, v + i);
          AddRow<1>(a, codes, scales, v, sums);
          AddRow<0>(a, codes, scales, v, sums);
          AddRow<3>(a, codes, scales, v, sums);
          AddRow<2>(a, codes, scales, v, sums);
        }
      }
    }
  }

  static void Multiply(const ExactTile& tile) {
    const Floats d;
    const int64_t steps = tile.b.steps;
    for (int64_t col = 0; col < kQuantizedCols; col += kVectors * kLanes) {
      Reader reader(tile.b, col);
      Sums sums;
#pragma GCC unroll 24
      for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = hn::Zero(d);
      for (int64_t step = 0; step < steps; ++step) {
        if (tile.prefetch.Contains(step)) reader.PrefetchNextPanel(step, kVectors * kLanes);
        AddStep(tile.a + step * kStep, step, reader, sums);
      }
#pragma GCC unroll 24
      for (int i = 0; i < kRows * kVectors; ++i) {
        float* c = tile.c + i / kVectors * kQuantizedCols + col + i % kVectors * kLanes;
        FloatVec sum = sums[i / kVectors][i % kVectors];
        if constexpr (kScalesSums) {
          sum = hn::Mul(sum, hn::Set(d, DecodingFactor(kTraits.codes) / InputFactor(kFormat)));
          sum = hn::Mul(sum, DecodeE8M0(ScaleCodes(reader, steps - 1, i % kVectors)));
        }
        hn::Store(tile.accumulate ? hn::Add(hn::Load(d, c), sum) : sum, d, c);
      }
    }
  }
};

template <Format kFormat>
constexpr bool AddExactRow(MicrokernelRows& table) {
  if constexpr (DecodesFast(kFormat)) {
    table.Add(
        {.weight = kFormat,
         .most_rows = kExactRows,
         .micro_rows = kExactMicroRows,
         .kernel = ExactKernel{{&Exact<kFormat, 1>::Multiply, &Exact<kFormat, 2>::Multiply,
                                &Exact<kFormat, 3>::Multiply, &Exact<kFormat, 4>::Multiply}}});
  }
  return true;
}

constexpr MicrokernelRows kExactTable = [] {
  MicrokernelRows table;
  ForEachFormat([&]<Format kFormat>() { return AddExactRow<kFormat>(table); });
  return table;
}();

}  // namespace

std::span<const Microkernel> ExactRows() { return kExactTable.rows(); }

}  // namespace tileweave::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tileweave::internal {

std::span<const Microkernel> ExactKernelsFor(Target target) {
  const auto rows = TILEWEAVE_FOR_TARGET(target, ExactRows);
  return rows != nullptr ? rows() : std::span<const Microkernel>();
}

}  // namespace tileweave::internal
#endif
