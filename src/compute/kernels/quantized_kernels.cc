// Microkernels over quantized panels. They decode in registers.
#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "compute/kernels/quantized.h"
#include "compute/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/kernels/quantized_kernels.cc"
#include <hwy/foreach_target.h>

#include "compute/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tileweave::internal::HWY_NAMESPACE {
namespace {

constexpr int64_t kOctetsPerBlock = kMxBlock / 8;

// Twice the E2M1 values, and the same plus kFp4Offset.
constexpr ByteTable kDoubled = {{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}};
constexpr ByteTable kUnsigned = {{12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0}};

HWY_INLINE void PinInts(IntVec& sum, IntVec x, IntVec y) {
  FloatVec bits = FromBits(sum);
  Pin(bits, FromBits(x), FromBits(y));
  sum = BitsOf(bits);
}

// Adjacent columns of a panel, from `col` on. They lie in one sliver, or begin one.
template <Format kFormat, int kLinesPerBlock = CodeBytes(kFormat, kMxBlock) / 4>
class PanelReader {
 public:
  PanelReader(const QuantizedPanel& panel, int64_t col)
      : plane_bytes_(panel.plane_bytes),
        ahead_(SliverBytes(kFormat, panel.blocks)),
        scales_(panel.data + col / kSliverCols * plane_bytes_ + col % kSliverCols),
        words_(scales_ + SliverScaleBytes(kFormat, panel.blocks) + 3 * (col % kSliverCols)),
        col_scales_(kFormat == Format::kInt8 ? panel.col_scales + col : nullptr) {}

  HWY_INLINE void SkipLines(int64_t lines) { words_ += lines * kCacheLine; }

  HWY_INLINE void PrefetchNextPanel(int64_t block, int64_t cols) const {
    for (int64_t sliver = 0; sliver * kSliverCols < cols; ++sliver) {
      PrefetchToL2(scales_ + sliver * plane_bytes_ + ahead_ + block * kSliverCols);
#pragma GCC unroll 8
      for (int64_t line = 0; line < kLinesPerBlock; ++line)
        PrefetchToL2(words_ + sliver * plane_bytes_ + ahead_ + line * kCacheLine);
    }
  }

  // What the next few steps will read of the same slivers.
  HWY_INLINE void PrefetchNear(int64_t cols) const {
    constexpr int64_t kAhead = 12 * kCacheLine;
    const int64_t lines = CeilDiv(cols, kSliverCols) * kLinesPerOctet;
#pragma GCC unroll 8
    for (int64_t i = 0; i < lines; ++i)
      __builtin_prefetch(words_ + i / kLinesPerOctet * plane_bytes_ +
                         i % kLinesPerOctet * kCacheLine + kAhead);
  }

  HWY_INLINE IntVec ScaleCodes(int64_t block, int v) const {
    return LoadCodes(At(scales_, v, 1) + block * kSliverCols);
  }

  HWY_INLINE FloatVec Scale(int64_t block, int v) const {
    if constexpr (kFormat == Format::kInt8) return hn::Load(Floats(), col_scales_ + v * kLanes);
    return DecodeE8M0(ScaleCodes(block, v));
  }

  HWY_INLINE IntVec Line(int line, int v) const {
    return hn::Load(Ints(), reinterpret_cast<const int32_t*>(At(words_, v, 4) + line * kCacheLine));
  }

  // The first or second four of each column's next eight rows, one in each byte. FP4 codes are
  // looked up in the table.
  HWY_INLINE IntVec Quad(int half, int v, const ByteTable& table = kDoubled) const {
    if constexpr (kFormat != Format::kMxFp4) return Line(half, v);
    return LookUp(table,
                  hn::And(half == 0 ? Line(0, v) : hn::ShiftRight<4>(Line(0, v)), Int(0x0F0F0F0F)));
  }
  HWY_INLINE void SkipEightRows() { SkipLines(kLinesPerOctet); }

  // Row kByte of a quad, divided by DecodingFactor. Subnormal FP8 codes become denormals.
  template <int kByte>
  static HWY_INLINE FloatVec Raw(IntVec quad) {
    if constexpr (kFormat == Format::kInt8 || kFormat == Format::kMxFp4) {
      return hn::ConvertTo(Floats(), ByteOnTop<kByte>(quad));
    } else {
      constexpr int kGap = 8 - Minifloat<CodeOf(kFormat)>::kExponentBits;
      constexpr int32_t kKept = INT32_MIN | 0x7F << (24 - kGap);
      const IntVec pair = ShiftHalves < kByte % 2 == 0 ? 8 : 0, kGap > (quad);
      return FromBits(hn::And(kByte >= 2 ? pair : hn::ShiftLeft<16>(pair), Int(kKept)));
    }
  }

  // The same for any code, and not divided.
  template <int kByte>
  static HWY_INLINE FloatVec Exact(IntVec quad) {
    if constexpr (kFormat == Format::kInt8 || kFormat == Format::kMxFp4) {
      return hn::Mul(Raw<kByte>(quad), Factor());
    } else {
      return Minifloat<CodeOf(kFormat)>::Decode(hn::ShiftRight<8 * kByte>(quad));
    }
  }

  static HWY_INLINE FloatVec Factor() { return hn::Set(Floats(), DecodingFactor(kFormat)); }

 private:
  static constexpr int64_t kLinesPerOctet = kLinesPerBlock / kOctetsPerBlock;

  HWY_INLINE const std::byte* At(const std::byte* first, int v, int64_t width) const {
    return first + v * kLanes / kSliverCols * plane_bytes_ + v * kLanes % kSliverCols * width;
  }

  int64_t plane_bytes_;
  int64_t ahead_;
  const std::byte* scales_;
  const std::byte* words_;
  const float* col_scales_;
};

template <Format kFormat, bool kRegular>
void WidenQuantized(const QuantizedPanel& b, int64_t col, float* out) {
  using Reader = PanelReader<kFormat>;
  Reader reader(b, col);
  for (int64_t block = 0; block < b.blocks; ++block) {
    reader.PrefetchNextPanel(block, kPanelCols);
    FloatVec scales[kPanelVectors];
    for (int v = 0; v < kPanelVectors; ++v)
      scales[v] =
          kRegular ? hn::Mul(reader.Scale(block, v), Reader::Factor()) : reader.Scale(block, v);
    for (int octet = 0; octet < kOctetsPerBlock;
         ++octet, reader.SkipEightRows(), out += 8 * kPanelCols) {
#pragma GCC unroll 8
      for (int step = 0; step < 2 * kPanelVectors; ++step) {
        const int half = step / kPanelVectors;
        const int v = step % kPanelVectors;
        const IntVec codes = reader.Quad(half, v);
        const auto store = [&]<int kByte>() HWY_ATTR {
          const FloatVec x =
              kRegular ? Reader::template Raw<kByte>(codes) : Reader::template Exact<kByte>(codes);
          hn::Store(hn::Mul(x, scales[v]), Floats(),
                    out + (4 * half + (kByte ^ 1)) * kPanelCols + v * kLanes);
        };
        store.template operator()<1>();
        store.template operator()<0>();
        store.template operator()<3>();
        store.template operator()<2>();
      }
    }
  }
}

// Rows 0 and 2 of a quad of int8 as int16, or rows 1 and 3.
HWY_INLINE IntVec PairOf(IntVec quad, int odd) {
  return odd == 1 ? ShiftHalves<0, 8>(quad) : ShiftHalves<8, 8>(quad);
}

QuantizedPanel WidenInt8(const QuantizedPanel& b, std::byte* memory) {
  auto* out = reinterpret_cast<int32_t*>(memory);
  for (int64_t col = 0; col < kQuantizedCols; col += kSliverCols) {
    PanelReader<Format::kInt8> reader(b, col);
    for (int64_t line = 0; line < b.blocks * 2 * kOctetsPerBlock; ++line, reader.SkipLines(1)) {
      if (line % (2 * kOctetsPerBlock) == 0) reader.PrefetchNextPanel(0, kSliverCols);
      for (int odd = 0; odd < 2; ++odd) {
        for (int v = 0; v < kSliverCols / kLanes; ++v, out += kLanes)
          hn::Store(PairOf(reader.Line(0, v), odd), Ints(), out);
      }
    }
  }
  return {memory, 2 * SliverBytes(Format::kInt8, b.blocks), b.blocks, b.col_scales};
}

// A step adds one block's products to kRows × kVectors sums, and moves the reader past the block.
template <Format kFormat>
struct FloatStep {
  using Reader = PanelReader<kFormat>;
  using Sums = Floats;

  template <int kByte, int kRows, int kVectors, int kGroup>
  static HWY_INLINE void AddRow(const float* a, const IntVec (&codes)[kGroup],
                                const FloatVec* scales, int v, FloatVec (&sums)[kRows][kVectors]) {
    FloatVec weights[kGroup];
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      const FloatVec x = hn::Set(Floats(), a[row * kDepthBlock + kByte]);
#pragma GCC unroll 4
      for (int i = 0; i < kGroup; ++i) {
        if (row == 0) weights[i] = Reader::template Raw<kByte>(codes[i]);
        if (row == 0 && kFormat == Format::kInt8) weights[i] = hn::Mul(weights[i], scales[v + i]);
        sums[row][v + i] = hn::MulAdd(x, weights[i], sums[row][v + i]);
        Pin(sums[row][v + i], x, weights[i]);
      }
    }
  }

  template <int kRows, int kVectors>
  static HWY_INLINE void Apply(const void* rows, int64_t block, Reader& reader,
                               FloatVec (&sums)[kRows][kVectors]) {
    FloatVec scales[kVectors];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      if constexpr (kFormat == Format::kInt8) {
        scales[v] = hn::Mul(reader.Scale(0, v), Reader::Factor());
      } else {  // From the last block's units to this one's.
        const IntVec change = hn::Sub(reader.ScaleCodes(std::max<int64_t>(block - 1, 0), v),
                                      reader.ScaleCodes(block, v));
        scales[v] = FromBits(hn::ShiftLeft<23>(hn::Add(change, Int(127))));
#pragma GCC unroll 4
        for (int row = 0; row < kRows; ++row) sums[row][v] = hn::Mul(sums[row][v], scales[v]);
      }
    }
    // As many vectors at a time as fit in 16 registers beside the sums.
    constexpr int kGroup = kRows == 1 && kFormat != Format::kInt8 ? std::min(kVectors, 4) : 2;
    const float* a = static_cast<const float*>(rows) + block * kMxBlock;
#pragma GCC unroll 1
    for (int octet = 0; octet < kOctetsPerBlock; ++octet, reader.SkipEightRows()) {
      if (kRows <= kStreamingRows) reader.PrefetchNear(kVectors * kLanes);
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half, a += 4) {
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; v += kGroup) {
          IntVec codes[kGroup];
#pragma GCC unroll 4
          for (int i = 0; i < kGroup; ++i) codes[i] = reader.Quad(half, v + i);
          AddRow<1>(a, codes, scales, v, sums);
          AddRow<0>(a, codes, scales, v, sums);
          AddRow<3>(a, codes, scales, v, sums);
          AddRow<2>(a, codes, scales, v, sums);
        }
      }
    }
  }

  static HWY_INLINE FloatVec Finish(FloatVec sum, const Reader& reader, int64_t last_block, int v) {
    if constexpr (kFormat == Format::kInt8) return sum;
    const FloatVec unit = hn::Set(Floats(), DecodingFactor(kFormat) / InputFactor(kFormat));
    return hn::Mul(hn::Mul(sum, unit), reader.Scale(last_block, v));
  }
};

HWY_INLINE IntVec WordOf(const uint32_t* words, int row) {
  return Int(static_cast<int32_t>(words[row * std::tuple_size_v<IntegerRow>]));
}

template <bool kWidened>
struct Int8Step {
  using Reader = PanelReader<Format::kInt8, kWidened ? 16 : 8>;
  using Sums = Ints;

  template <int kRows, int kVectors>
  static HWY_INLINE void Apply(const void* rows, int64_t block, Reader& reader,
                               IntVec (&sums)[kRows][kVectors]) {
    const uint32_t* a = static_cast<const uint32_t*>(rows) + block * kMxBlock / 2;
#pragma GCC unroll 1
    for (int octet = 0; octet < kOctetsPerBlock; ++octet, reader.SkipEightRows(), a += 4) {
      if (kRows <= kStreamingRows) reader.PrefetchNear(kVectors * kLanes);
#pragma GCC unroll 16
      for (int step = 0; step < 2 * kVectors; ++step) {
        const int pair = step / (kVectors / 2);
        const int v = step % (kVectors / 2) * 2;
        IntVec weights[2];
        for (int i = 0; i < 2; ++i)
          weights[i] =
              kWidened ? reader.Line(pair, v + i) : PairOf(reader.Line(pair / 2, v + i), pair % 2);
#pragma GCC unroll 6
        for (int row = 0; row < kRows; ++row) {
          const IntVec x = WordOf(a + pair, row);
          IntVec products[2] = {MultiplyHalves(weights[0], x), MultiplyHalves(weights[1], x)};
          PinInts(products[1], products[0], weights[0]);
#pragma GCC unroll 2
          for (int i = 0; i < 2; ++i) {
            sums[row][v + i] = hn::Add(sums[row][v + i], products[i]);
            PinInts(sums[row][v + i], weights[0], weights[1]);
          }
        }
      }
    }
  }

  static HWY_INLINE IntVec Finish(IntVec sum, const Reader& /*reader*/, int64_t /*last_block*/,
                                  int /*v*/) {
    return sum;
  }
};

// A block's sums fit 16 bits once the offset is taken out, so they may wrap until then.
struct Fp4Step {
  using Reader = PanelReader<Format::kMxFp4>;
  using Sums = Floats;

  template <int kRows, int kVectors>
  static HWY_INLINE void Apply(const void* rows, int64_t block, Reader& reader,
                               FloatVec (&sums)[kRows][kVectors]) {
    const uint32_t* a = static_cast<const uint32_t*>(rows) + block * kFp4BlockWords;
    IntVec halves[kRows][kVectors];
#pragma GCC unroll 16
    for (int i = 0; i < kRows * kVectors; ++i)
      halves[i / kVectors][i % kVectors] = WordOf(a + kFp4BlockWords - 1, i / kVectors);
#pragma GCC unroll 1
    for (int octet = 0; octet < kOctetsPerBlock; ++octet, reader.SkipEightRows(), a += 2) {
      if (kRows <= kStreamingRows) reader.PrefetchNear(kVectors * kLanes);
#pragma GCC unroll 8
      for (int step = 0; step < kVectors; ++step) {
        const int v = step / 2 * 2;
        const int half = step % 2;
        const IntVec weights[2] = {reader.Quad(half, v, kUnsigned),
                                   reader.Quad(half, v + 1, kUnsigned)};
#pragma GCC unroll 4
        for (int row = 0; row < kRows; ++row) {
          const IntVec x = WordOf(a + half, row);
#pragma GCC unroll 2
          for (int i = 0; i < 2; ++i) {
            halves[row][v + i] = AddHalves(halves[row][v + i], MultiplyBytes(weights[i], x));
            PinInts(halves[row][v + i], x, weights[i]);
          }
        }
      }
    }
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const FloatVec scale = reader.Scale(block, v);
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row) {
        const IntVec whole = MultiplyHalves(halves[row][v], Int(0x00010001));
        sums[row][v] = hn::MulAdd(hn::ConvertTo(Floats(), whole), scale, sums[row][v]);
      }
    }
  }

  static HWY_INLINE FloatVec Finish(FloatVec sum, const Reader& /*reader*/, int64_t /*last_block*/,
                                    int /*v*/) {
    return sum;
  }
};

// Few rows take more columns, to hide the latency of an addition and to read several streams.
constexpr int VectorsFor(int rows) {
  return std::min<int>((rows <= kStreamingRows && kLanes > 1 ? 2 : 1) * kPanelVectors,
                       kQuantizedCols / kLanes);
}

template <typename Step, int kRows>
void MultiplyQuantized(const QuantizedTile& tile) {
  constexpr int kVectors = VectorsFor(kRows);
  const typename Step::Sums d;
  const int64_t blocks = tile.b.blocks;
  for (int64_t col = 0; col < kQuantizedCols; col += kVectors * kLanes) {
    typename Step::Reader reader(tile.b, col);
    hn::Vec<decltype(d)> sums[kRows][kVectors];
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = hn::Zero(d);
    for (int64_t block = 0; block < blocks; ++block) {
      if (tile.prefetch.Contains(block)) reader.PrefetchNextPanel(block, kVectors * kLanes);
      Step::Apply(tile.a, block, reader, sums);
    }
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      auto* c = static_cast<hn::TFromD<decltype(d)>*>(tile.c) + i / kVectors * kQuantizedCols +
                col + i % kVectors * kLanes;
      const auto sum =
          Step::Finish(sums[i / kVectors][i % kVectors], reader, blocks - 1, i % kVectors);
      hn::Store(tile.accumulate ? hn::Add(hn::Load(d, c), sum) : sum, d, c);
    }
  }
}

template <typename Step, int... kIndex>
constexpr QuantizedKernels::ByRows MakeByRows(std::integer_sequence<int, kIndex...> /*rows*/) {
  return {&MultiplyQuantized<Step, kIndex + 1>...};
}

template <typename Step, int kMostRows = kQuantizedMicroRows>
constexpr QuantizedKernels::ByRows kByRows =
    MakeByRows<Step>(std::make_integer_sequence<int, kMostRows>());

template <Format kFormat>
constexpr std::array kWiden = {&WidenQuantized<kFormat, false>, &WidenQuantized<kFormat, true>};

}  // namespace

const QuantizedKernels* QuantizedTable() {
  using enum Format;
  static constexpr QuantizedKernels kTable = {
      .multiply = {kByRows<FloatStep<kInt8>>, kByRows<FloatStep<kMxFp8>>,
                   kByRows<FloatStep<kMxFp8E5M2>>, kByRows<FloatStep<kMxFp4>>},
      .integer = {kByRows<Int8Step<false>>, {}, {}, kByRows<Fp4Step>},
      .widen_int8 = &WidenInt8,
      .int16 = kByRows<Int8Step<true>, kMicroRows>,
      .widen = {kWiden<kInt8>, kWiden<kMxFp8>, kWiden<kMxFp8E5M2>, kWiden<kMxFp4>},
  };
  return &kTable;
}

}  // namespace tileweave::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tileweave::internal {

const QuantizedKernels* QuantizedKernelsFor(Target target) {
  const auto table = TILEWEAVE_FOR_TARGET(target, QuantizedTable);
  return table != nullptr ? table() : nullptr;
}

}  // namespace tileweave::internal
#endif
