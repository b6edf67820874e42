// Reads the records and codes of slivers, a column in each lane. Compiled once per target.
#if defined(TILEWEAVE_SLIVERS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWEAVE_SLIVERS_INL_H
#undef TILEWEAVE_SLIVERS_INL_H
#else
#define TILEWEAVE_SLIVERS_INL_H
#endif

#include "compute/formats/rows.h"
#include "compute/kernels/lanes-inl.h"
#include "compute/kernels/slivers.h"

HWY_BEFORE_NAMESPACE();
namespace tileweave::internal::HWY_NAMESPACE {

// What a kernel needs to know of a format's codes. Formats that agree in it share the kernel.
struct Codes {
  int bits;
  CodeKind kind;

  constexpr bool has_table() const { return bits == 4 && kind != CodeKind::kUnsigned; }
};

constexpr Codes CodesOf(Format format) { return {TraitsOf(format).bits(), TraitsOf(format).codes}; }

// Adjacent columns of a panel, from `col` on. They lie in one sliver, or begin one. `v` counts
// vectors of them.
template <Codes kCodes>
class SliverReader {
 public:
  SliverReader(const QuantizedPanel& panel, int64_t col)
      : plane_bytes_(panel.plane_bytes),
        ahead_(panel.sliver_bytes),
        lane_(col % kSliverCols),
        records_(panel.data + col / kSliverCols * plane_bytes_),
        words_(records_ + panel.record_bytes + 4 * lane_) {}

  HWY_INLINE void SkipLines(int64_t lines) { words_ += lines * kCacheLine; }
  HWY_INLINE void SkipStep() { SkipLines(kCodes.bits); }

  // This step of the panel that follows in memory.
  HWY_INLINE void PrefetchNextPanel(int64_t step, int64_t cols) const {
    for (int64_t sliver = 0; sliver * kSliverCols < cols; ++sliver) {
      PrefetchToL2(records_ + sliver * plane_bytes_ + ahead_ + step * kCacheLine);
#pragma GCC unroll 8
      for (int line = 0; line < kCodes.bits; ++line)
        PrefetchToL2(words_ + sliver * plane_bytes_ + ahead_ + line * kCacheLine);
    }
  }

  // Of each sliver, counted from here on.
  HWY_INLINE void PrefetchLine(int line, int64_t cols) const {
    const int64_t slivers = CeilDiv(cols, kSliverCols);
#pragma GCC unroll 4
    for (int64_t i = 0; i < slivers; ++i)
      __builtin_prefetch(words_ + i * plane_bytes_ + line * kCacheLine);
  }

  // The piece of a record that is `width` bytes wide, and follows `before` bytes of records.
  HWY_INLINE const std::byte* Piece(int64_t before, int64_t width, int v) const {
    return At(records_, v, width) + before * kSliverCols + lane_ * width;
  }

  // Quad `q` from here on, with a code in each byte.
  HWY_INLINE IntVec Quad(int q, int v) const {
    constexpr int kBits = kCodes.bits;
    const int line = q * kBits / 8;
    const int shift = q * kBits % 8;  // A constant, once loops are unrolled.
    if constexpr (kBits == 8) return Line(line, v);
    const IntVec low = shift == 0 ? Line(line, v) : hn::ShiftRightSame(Line(line, v), shift);
    if (shift + kBits <= 8) return hn::And(low, BitsOfBytes(0, kBits));
    const IntVec high = hn::ShiftLeftSame(Line(line + 1, v), 8 - shift);
    return hn::Or(hn::And(low, BitsOfBytes(0, 8 - shift)),
                  hn::And(high, BitsOfBytes(8 - shift, kBits)));
  }

  // The same as integers plus kRaise, which for unsigned codes is what they have already.
  template <int kRaise = 0>
  HWY_INLINE IntVec Integers(int q, int v) const {
    if constexpr (kCodes.has_table()) {
      static constexpr ByteTable kTable = [] {
        ByteTable table = {TableOf(kCodes.kind)};
        for (int8_t& entry : table.bytes) entry = static_cast<int8_t>(entry + kRaise);
        return table;
      }();
      return LookUp(kTable, Quad(q, v));
    } else if constexpr (kCodes.kind == CodeKind::kSigned && kRaise != 0) {
      static_assert(kRaise == 128);
      return hn::Xor(Quad(q, v), Int(static_cast<int32_t>(0x80808080)));
    } else {
      return Quad(q, v);
    }
  }

 private:
  HWY_INLINE const std::byte* At(const std::byte* first, int v, int64_t width) const {
    return first + v * kLanes / kSliverCols * plane_bytes_ + v * kLanes % kSliverCols * width;
  }

  HWY_INLINE IntVec Line(int line, int v) const {
    return hn::Load(Ints(), reinterpret_cast<const int32_t*>(At(words_, v, 4) + line * kCacheLine));
  }

  static HWY_INLINE IntVec BitsOfBytes(int begin, int end) {
    return Int(static_cast<int32_t>(0x01010101U * ((1 << end) - (1 << begin))));
  }

  int64_t plane_bytes_;
  int64_t ahead_;
  int64_t lane_;
  const std::byte* records_;
  const std::byte* words_;
};

// Row kByte of a quad of Integers, divided by DecodingFactor. Subnormal FP8 codes become denormals.
template <CodeKind kKind, int kByte>
HWY_INLINE FloatVec RawValue(IntVec quad) {
  if constexpr (IsFp8(kKind)) {
    constexpr int kGap = 8 - Minifloat<CodeOf(kKind)>::kExponentBits;
    constexpr int32_t kKept = INT32_MIN | 0x7F << (24 - kGap);
    constexpr int kLeft = kByte % 2 == 0 ? 8 : 0;
    const IntVec pair = ShiftHalves<kLeft, kGap>(quad);
    return FromBits(hn::And(kByte >= 2 ? pair : hn::ShiftLeft<16>(pair), Int(kKept)));
  } else {
    return hn::ConvertTo(Floats(), ByteOnTop<kByte>(quad));
  }
}

}  // namespace tileweave::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
