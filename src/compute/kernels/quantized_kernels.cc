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

constexpr int kQuadsPerBlock = kMxBlock / 4;

// Twice the E2M1 values, and the same plus kFp4Offset.
constexpr ByteTable kDoubled = {{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}};
constexpr ByteTable kUnsigned = {{12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0}};

HWY_INLINE void PinInts(IntVec& sum, IntVec x, IntVec y) {
  FloatVec bits = FromBits(sum);
  Pin(bits, FromBits(x), FromBits(y));
  sum = BitsOf(bits);
}

// Some adjacent columns of one block of a panel.
template <Format kFormat>
class BlockReader {
 public:
  BlockReader(const QuantizedPanel& panel, int64_t block, int64_t col)
      : scales_(panel.data + block * BlockBytes(kFormat) + col),
        words_(reinterpret_cast<const int32_t*>(scales_ - col + BlockScaleBytes(kFormat)) + col),
        col_scales_(kFormat == Format::kInt8 ? panel.col_scales + col : nullptr) {}

  HWY_INLINE FloatVec Scale(int v) const {
    if constexpr (kFormat == Format::kInt8) return hn::Load(Floats(), col_scales_ + v * kLanes);
    return DecodeE8M0(LoadCodes(scales_ + v * kLanes));
  }

  // Rows 8·pair + 4·half to the next three of each column, one in each byte. FP4 codes are looked
  // up in the table.
  HWY_INLINE IntVec Quad(int pair, int half, int v, const ByteTable& table = kDoubled) const {
    const int line = kFormat == Format::kMxFp4 ? pair : 2 * pair + half;
    const IntVec words = hn::Load(Ints(), words_ + line * kQuantizedCols + v * kLanes);
    if constexpr (kFormat != Format::kMxFp4) return words;
    return LookUp(table, hn::And(half == 0 ? words : hn::ShiftRight<4>(words), Int(0x0F0F0F0F)));
  }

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
  const std::byte* scales_;
  const int32_t* words_;
  const float* col_scales_;
};

template <Format kFormat, bool kRegular>
void WidenQuantized(const QuantizedPanel& b, int64_t col, float* out) {
  using Reader = BlockReader<kFormat>;
  for (int64_t block = 0; block < b.blocks; ++block) {
    const Reader reader(b, block, col);
    FloatVec scales[kPanelVectors];
    for (int v = 0; v < kPanelVectors; ++v)
      scales[v] = kRegular ? hn::Mul(reader.Scale(v), Reader::Factor()) : reader.Scale(v);
#pragma GCC unroll 2
    for (int quad = 0; quad < kQuadsPerBlock; ++quad, out += 4 * kPanelCols) {
#pragma GCC unroll 4
      for (int v = 0; v < kPanelVectors; ++v) {
        const IntVec codes = reader.Quad(quad / 2, quad % 2, v);
        const auto store = [&]<int kByte>() HWY_ATTR {
          const FloatVec x =
              kRegular ? Reader::template Raw<kByte>(codes) : Reader::template Exact<kByte>(codes);
          hn::Store(hn::Mul(x, scales[v]), Floats(), out + (kByte ^ 1) * kPanelCols + v * kLanes);
        };
        store.template operator()<1>();
        store.template operator()<0>();
        store.template operator()<3>();
        store.template operator()<2>();
      }
    }
  }
}

// A step adds one block's products to kRows × kVectors sums. It takes vectors two at a time, which
// is what fits in 16 registers beside eight sums.
template <Format kFormat>
struct FloatStep {
  using Reader = BlockReader<kFormat>;
  using Sums = Floats;

  template <int kByte, int kRows, int kVectors>
  static HWY_INLINE void AddRow(const float* a, const IntVec (&codes)[2], const FloatVec* scales,
                                int v, FloatVec (&sums)[kRows][kVectors]) {
    const FloatVec weights[2] = {hn::Mul(Reader::template Raw<kByte>(codes[0]), scales[v]),
                                 hn::Mul(Reader::template Raw<kByte>(codes[1]), scales[v + 1])};
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      const FloatVec x = hn::Set(Floats(), a[row * kDepthBlock + kByte]);
#pragma GCC unroll 2
      for (int i = 0; i < 2; ++i) {
        sums[row][v + i] = hn::MulAdd(x, weights[i], sums[row][v + i]);
        Pin(sums[row][v + i], x, weights[i]);
      }
    }
  }

  template <int kRows, int kVectors>
  static HWY_INLINE void Apply(const void* rows, int64_t block, const Reader& reader,
                               FloatVec (&sums)[kRows][kVectors]) {
    FloatVec scales[kVectors];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) scales[v] = hn::Mul(reader.Scale(v), Reader::Factor());
    const float* a = static_cast<const float*>(rows) + block * kMxBlock;
#pragma GCC unroll 1
    for (int pair = 0; pair < kQuadsPerBlock / 2; ++pair) {
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half, a += 4) {
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; v += 2) {
          const IntVec codes[2] = {reader.Quad(pair, half, v), reader.Quad(pair, half, v + 1)};
          AddRow<1>(a, codes, scales, v, sums);
          AddRow<0>(a, codes, scales, v, sums);
          AddRow<3>(a, codes, scales, v, sums);
          AddRow<2>(a, codes, scales, v, sums);
        }
      }
    }
  }
};

HWY_INLINE IntVec WordOf(const void* rows, int row, int64_t word) {
  return Int(static_cast<int32_t>(static_cast<const IntegerRow*>(rows)[row][word]));
}

struct Int8Step {
  using Reader = BlockReader<Format::kInt8>;
  using Sums = Ints;

  template <int kRows, int kVectors>
  static HWY_INLINE void Apply(const void* rows, int64_t block, const Reader& reader,
                               IntVec (&sums)[kRows][kVectors]) {
#pragma GCC unroll 2
    for (int quad = 0; quad < kQuadsPerBlock; ++quad) {
#pragma GCC unroll 8
      for (int step = 0; step < kVectors; ++step) {
        const int v = step / 2 * 2;
        const int odd = step % 2;
        IntVec weights[2] = {reader.Quad(quad / 2, quad % 2, v),
                             reader.Quad(quad / 2, quad % 2, v + 1)};
        for (IntVec& w : weights) w = odd == 1 ? ShiftHalves<0, 8>(w) : ShiftHalves<8, 8>(w);
#pragma GCC unroll 4
        for (int row = 0; row < kRows; ++row) {
          const IntVec x = WordOf(rows, row, (block * kQuadsPerBlock + quad) * 2 + odd);
#pragma GCC unroll 2
          for (int i = 0; i < 2; ++i) {
            sums[row][v + i] = hn::Add(sums[row][v + i], MultiplyHalves(weights[i], x));
            PinInts(sums[row][v + i], x, weights[i]);
          }
        }
      }
    }
  }
};

// A block's sums fit 16 bits once the offset is taken out, so they may wrap until then.
struct Fp4Step {
  using Reader = BlockReader<Format::kMxFp4>;
  using Sums = Floats;

  template <int kRows, int kVectors>
  static HWY_INLINE void Apply(const void* rows, int64_t block, const Reader& reader,
                               FloatVec (&sums)[kRows][kVectors]) {
    const int64_t first = block * kFp4BlockWords;
    IntVec halves[kRows][kVectors];
#pragma GCC unroll 16
    for (int i = 0; i < kRows * kVectors; ++i)
      halves[i / kVectors][i % kVectors] = WordOf(rows, i / kVectors, first + kQuadsPerBlock);
#pragma GCC unroll 1
    for (int pair = 0; pair < kQuadsPerBlock / 2; ++pair) {
#pragma GCC unroll 8
      for (int step = 0; step < kVectors; ++step) {
        const int v = step / 2 * 2;
        const int half = step % 2;
        const IntVec weights[2] = {reader.Quad(pair, half, v, kUnsigned),
                                   reader.Quad(pair, half, v + 1, kUnsigned)};
#pragma GCC unroll 4
        for (int row = 0; row < kRows; ++row) {
          const IntVec x = WordOf(rows, row, first + 2 * pair + half);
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
      const FloatVec scale = reader.Scale(v);
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row) {
        const IntVec whole = MultiplyHalves(halves[row][v], Int(0x00010001));
        sums[row][v] = hn::MulAdd(hn::ConvertTo(Floats(), whole), scale, sums[row][v]);
      }
    }
  }
};

// Enough sums to hide the latency of an addition, so that one row reads whole lines in order.
constexpr int VectorsFor(int rows) {
  const int sums = HWY_TARGET == HWY_SCALAR ? 2 : 4 * kPanelVectors;
  return std::clamp<int>(std::bit_floor<unsigned>(sums / rows), 2,
                         std::min<int>(kQuantizedCols / kLanes, 8));
}

template <typename Step, int kRows>
void MultiplyQuantized(const QuantizedTile& tile) {
  constexpr int kVectors = VectorsFor(kRows);
  constexpr int64_t kCols = kVectors * kLanes;
  constexpr auto kLine = static_cast<int64_t>(kCacheLine);
  const typename Step::Sums d;
  const std::byte* prefetch = tile.prefetch;
  const int64_t prefetch_bytes =
      RoundUp(CeilDiv(tile.prefetch_bytes, tile.b.blocks * (kQuantizedCols / kCols)), kLine);
  for (int64_t col = 0; col < kQuantizedCols; col += kCols) {
    hn::Vec<decltype(d)> sums[kRows][kVectors];
#pragma GCC unroll 16
    for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = hn::Zero(d);
    for (int64_t block = 0; block < tile.b.blocks; ++block) {
#pragma GCC unroll 1
      for (const std::byte* end = prefetch + prefetch_bytes; prefetch != end; prefetch += kLine)
        PrefetchToL2(prefetch);
      Step::Apply(tile.a, block, {tile.b, block, col}, sums);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kRows * kVectors; ++i) {
      auto* c = static_cast<hn::TFromD<decltype(d)>*>(tile.c) + i / kVectors * kQuantizedCols +
                col + i % kVectors * kLanes;
      const auto sum = sums[i / kVectors][i % kVectors];
      hn::Store(tile.accumulate ? hn::Add(hn::Load(d, c), sum) : sum, d, c);
    }
  }
}

template <typename Step>
constexpr QuantizedKernels::ByRows kByRows = {
    &MultiplyQuantized<Step, 1>, &MultiplyQuantized<Step, 2>, &MultiplyQuantized<Step, 3>,
    &MultiplyQuantized<Step, 4>};

template <Format kFormat>
constexpr std::array kWiden = {&WidenQuantized<kFormat, false>, &WidenQuantized<kFormat, true>};

}  // namespace

const QuantizedKernels* QuantizedTable() {
  using enum Format;
  static constexpr QuantizedKernels kTable = {
      .multiply = {kByRows<FloatStep<kInt8>>, kByRows<FloatStep<kMxFp8>>,
                   kByRows<FloatStep<kMxFp8E5M2>>, kByRows<FloatStep<kMxFp4>>},
      .integer = {kByRows<Int8Step>, {}, {}, kByRows<Fp4Step>},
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
