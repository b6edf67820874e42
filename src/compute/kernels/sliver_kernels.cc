// Decodes the records of any format, and its panels to FP32.
#include "compute/kernels/slivers.h"
#include "compute/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/kernels/sliver_kernels.cc"
#include <hwy/foreach_target.h>

#include "compute/kernels/slivers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tileweave::internal::HWY_NAMESPACE {
namespace {

#include "compute/formats/scales-inl.h"

// The compiler's own vectors, which have the operators of single numbers.
using PlainWords [[gnu::vector_size(4 * kLanes)]] = uint32_t;
using PlainInts [[gnu::vector_size(4 * kLanes)]] = int32_t;
using PlainFloats [[gnu::vector_size(4 * kLanes)]] = float;

// That of the columns from `lane` on.
template <ScaleKind kKind>
struct VectorRecord {
  static constexpr RecordTraits kTraits = TraitsOf(kKind);

  template <typename T>
  HWY_INLINE auto Load(int at) const {
    const auto* pieces = reinterpret_cast<const T*>(data + at * kSliverCols);
    return hn::LoadU(hn::Rebind<T, Floats>(), pieces + lane);
  }

  HWY_INLINE PlainWords Half(int i) const {
    return __builtin_bit_cast(PlainWords, hn::PromoteTo(Words(), Load<uint16_t>(2 * i)));
  }
  HWY_INLINE PlainWords Word(int i) const {
    return __builtin_bit_cast(PlainWords, Load<uint32_t>(2 * kTraits.halves + 4 * i));
  }
  HWY_INLINE PlainWords Byte() const {
    return __builtin_bit_cast(PlainWords,
                              hn::PromoteTo(Words(), Load<uint8_t>(kTraits.size() - 1)));
  }
  HWY_INLINE PlainFloats Fp16(int i) const {
    return __builtin_bit_cast(PlainFloats, WidenFp16(Load<uint16_t>(2 * i)));
  }
  static HWY_INLINE PlainFloats Number(PlainWords x) {
    return __builtin_convertvector(__builtin_bit_cast(PlainInts, x), PlainFloats);
  }
  static HWY_INLINE PlainFloats Bits(PlainWords x) { return __builtin_bit_cast(PlainFloats, x); }

  const std::byte* data;
  int64_t lane;
};

// kRecentering is what integer kernels take from a code beyond the format's zero.
template <ScaleKind kKind, int kRecentering>
void DecodePanelScales(const QuantizedPanel& b, Range cols, bool for_integers, PanelScales& out) {
  static constexpr RecordTraits kRecord = TraitsOf(kKind);
  constexpr int64_t kPitch = PanelScales::kGroupPitch;
  const int block = TraitsOf(b.format).block;
  const int64_t repeats = kRecord.groups > 1 ? 1 : block == 0 ? b.steps : block / kStep;
  const int64_t records = b.records;
  for (int64_t col = cols.begin; col < cols.end(); col += kLanes) {
    VectorRecord<kKind> record = {b.data + col / kSliverCols * b.plane_bytes, col % kSliverCols};
    float* to = out.values.data() + PanelScales::At(col);
    const auto emit = [&](int group, PlainFloats scale, PlainFloats offset) HWY_ATTR {
      if (kRecord.offset == OffsetKind::kZeroPoint && for_integers) offset = -offset * scale;
      if (kRecentering != 0 && for_integers) offset += scale * static_cast<float>(kRecentering);
      const auto store = [&](float* at) HWY_ATTR {
        hn::Store(__builtin_bit_cast(FloatVec, scale), Floats(), at);
        if (kRecord.offset != OffsetKind::kNone)
          hn::Store(__builtin_bit_cast(FloatVec, offset), Floats(), at + kSliverCols);
      };
      store(to + group * kPitch);
#pragma GCC unroll 1
      for (int64_t i = 1; i < repeats; ++i) store(to + i * kPitch);
    };
    for (int64_t i = 0; i < records; ++i) {
      DecodeRecord<kKind>(record, emit);
      record.data += kRecord.size() * kSliverCols;
      to += kRecord.groups * repeats * kPitch;
    }
  }
}

// How a code becomes a value.
struct Widening {
  Codes codes;
  int zero;
  int group_rows;
  OffsetKind offset;
  bool fast;  // The scale has been multiplied by DecodingFactor.
};

template <Widening kHow, int kByte>
HWY_INLINE FloatVec ValueOf(IntVec quad, FloatVec scale, FloatVec offset) {
  constexpr CodeKind kKind = kHow.codes.kind;
  const Floats d;
  if constexpr (kHow.fast) {
    return hn::Mul(RawValue<kKind, kByte>(quad), scale);
  } else if constexpr (IsFp8(kKind)) {
    return hn::Mul(Minifloat<CodeOf(kKind)>::Decode(hn::ShiftRight<8 * kByte>(quad)), scale);
  } else {
    const FloatVec factor = hn::Set(d, DecodingFactor(kKind));
    const FloatVec zero = kHow.offset == OffsetKind::kZeroPoint ? offset : hn::Set(d, kHow.zero);
    const FloatVec number = hn::MulSub(RawValue<kKind, kByte>(quad), factor, zero);
    // In GGUF's formats the product is exact, so it makes no difference whether it is fused.
    return kHow.offset == OffsetKind::kAdded ? hn::MulAdd(number, scale, offset)
                                             : hn::Mul(number, scale);
  }
}

template <Widening kHow>
void WidenSlivers(const QuantizedPanel& b, const PanelScales& all, int64_t col, float* out) {
  const Floats d;
  SliverReader<kHow.codes> reader(b, col);
  const float* scales = all.values.data() + PanelScales::At(col);
  for (int64_t step = 0; step < b.steps; ++step, reader.SkipStep(), out += kStep * kPanelCols) {
    reader.PrefetchNextPanel(step, kPanelCols);
    FloatVec scale[kPanelVectors];
    FloatVec offset[kPanelVectors];
#pragma GCC unroll 32
    for (int i = 0; i < kQuadsPerStep * kPanelVectors; ++i) {
      const int q = i / kPanelVectors;
      const int v = i % kPanelVectors;
      if (4 * q % kHow.group_rows == 0) {
        const int64_t group = step * (kStep / kHow.group_rows) + 4 * q / kHow.group_rows;
        const float* at = scales + PanelScales::At(v * kLanes) + group * PanelScales::kGroupPitch;
        scale[v] = hn::Load(d, at);
        if (kHow.fast) scale[v] = hn::Mul(scale[v], hn::Set(d, DecodingFactor(kHow.codes.kind)));
        offset[v] = kHow.offset == OffsetKind::kNone ? hn::Zero(d) : hn::Load(d, at + kSliverCols);
      }
      const IntVec quad = reader.Integers(q, v);
      float* to = out + 4 * q * kPanelCols + v * kLanes;
      hn::Store(ValueOf<kHow, 1>(quad, scale[v], offset[v]), d, to);
      hn::Store(ValueOf<kHow, 0>(quad, scale[v], offset[v]), d, to + kPanelCols);
      hn::Store(ValueOf<kHow, 3>(quad, scale[v], offset[v]), d, to + 2 * kPanelCols);
      hn::Store(ValueOf<kHow, 2>(quad, scale[v], offset[v]), d, to + 3 * kPanelCols);
    }
  }
}

template <Format kFormat, bool kRegular>
constexpr SliverKernels::Widen WidenerOf() {
  constexpr FormatTraits kTraits = TraitsOf(kFormat);
  if constexpr (IsQuantized(kFormat) && kTraits.for_weights) {
    return &WidenSlivers<Widening{CodesOf(kFormat), kTraits.zero, GroupRows(kFormat),
                                  kTraits.record().offset, kRegular && DecodesFast(kFormat)}>;
  }
  return nullptr;
}

template <Format kFormat>
constexpr SliverKernels::DecodeScales ScaleDecoderOf() {
  constexpr FormatTraits kTraits = TraitsOf(kFormat);
  if constexpr (IsQuantized(kFormat))
    return &DecodePanelScales<kTraits.scales, CenterOf(kFormat) - kTraits.zero>;
  return nullptr;
}

}  // namespace

const SliverKernels* SliverTable() {
  static constexpr SliverKernels kTable = {
      ForEachFormat([]<Format kFormat>() { return ScaleDecoderOf<kFormat>(); }),
      ForEachFormat([]<Format kFormat>() {
        return std::array{WidenerOf<kFormat, false>(), WidenerOf<kFormat, true>()};
      }),
  };
  return &kTable;
}

}  // namespace tileweave::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tileweave::internal {

const SliverKernels* SliverKernelsFor(Target target) {
  const auto table = TILEWEAVE_FOR_TARGET(target, SliverTable);
  return table != nullptr ? table() : nullptr;
}

}  // namespace tileweave::internal
#endif
