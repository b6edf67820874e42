// The decoder of every kind of record. It is compiled for single numbers and for each target's
// vectors; so it has no include guard, and is included inside a namespace.
//
// A Record gives its pieces as unsigned 32-bit numbers: Half(i), Word(i) and Byte(). Fp16(i) reads
// a half as a float. Number(x) converts an int32 to a float, and Bits(x) reinterprets it as one.

template <typename Record>
[[gnu::always_inline]] inline auto ZeroPointOf(const Record& record) {
  return Record::Number((record.Byte() ^ 128) - 128);
}

// Calls emit(group, scale, offset) for each group. The offset is 0 if the kind has none.
template <ScaleKind kKind, typename Record, typename Emit>
[[gnu::always_inline]] inline void DecodeRecord(const Record& record, const Emit& emit) {
  using enum ScaleKind;
  const decltype(record.Fp16(0)) none = {};
  if constexpr (kKind == kFp32) {
    emit(0, Record::Bits(record.Word(0)), none);
  } else if constexpr (kKind == kFp16) {
    emit(0, record.Fp16(0), none);
  } else if constexpr (kKind == kE8M0) {
    // Byte 0 is a denormal. Byte 255 gives infinity at first, and that less itself is NaN.
    const auto bits = record.Byte() << 23;
    const auto scale = Record::Bits(bits > 0x400000 ? bits : 0x400000);
    emit(0, scale + (scale - scale), none);  // NOLINT(misc-redundant-expression)
  } else if constexpr (kKind == kHalvedE8M0) {
    // As the product of two normal powers, which holds for bytes 0 and 255 too.
    const auto first = record.Byte() >> 1;
    emit(0, Record::Bits((first + 63) << 23) * Record::Bits((record.Byte() - first + 63) << 23),
         none);
  } else if constexpr (kKind == kFp16AndMinimum) {
    emit(0, record.Fp16(0), record.Fp16(1));
  } else if constexpr (kKind == kFp16AndZero) {
    emit(0, record.Fp16(0), ZeroPointOf(record));
  } else if constexpr (kKind == kBf16AndZero) {
    emit(0, Record::Bits(record.Half(0) << 16), ZeroPointOf(record));
  } else if constexpr (kKind == kFp32AndZero) {
    emit(0, Record::Bits(record.Word(0)), ZeroPointOf(record));
  } else if constexpr (kKind == kQ2_K) {
    const auto unit = record.Fp16(0);
    const auto lowering = -record.Fp16(1);
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) {
      const auto byte = record.Word(i / 4) >> (i % 4 * 8);
      emit(i, unit * Record::Number(byte & 15), lowering * Record::Number(byte >> 4 & 15));
    }
  } else if constexpr (kKind == kQ3_K) {
    const auto unit = record.Fp16(0);
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) {
      const auto four = (record.Word(i / 4 % 2) >> (i / 8 * 4) & 0x0F0F0F0F) |
                        (record.Word(2) >> (i / 4 * 2) & 0x03030303) << 4;
      emit(i, unit * Record::Number((four >> (i % 4 * 8) & 63) - 32), none);
    }
  } else if constexpr (kKind == kQ4_K) {
    // Words 0 and 1 have the first four scales and minima, under the top bits of the last four.
    const auto unit = record.Fp16(0);
    const auto lowering = -record.Fp16(1);
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      auto scales = record.Word(0);
      auto minima = record.Word(1);
      if (i >= 4) {
        scales = (record.Word(2) & 0x0F0F0F0F) | (scales >> 2 & 0x30303030);
        minima = (record.Word(2) >> 4 & 0x0F0F0F0F) | (minima >> 2 & 0x30303030);
      }
      emit(i, unit * Record::Number(scales >> (i % 4 * 8) & 63),
           lowering * Record::Number(minima >> (i % 4 * 8) & 63));
    }
  } else if constexpr (kKind == kQ6_K) {
    const auto unit = record.Fp16(0) * 0x1p-24F;
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i)
      emit(i, unit * Record::Number(record.Word(i / 4) << (24 - i % 4 * 8) & 0xFF000000), none);
  } else {
    static_assert(kKind == kIq4Xs);
    const auto unit = record.Fp16(0);
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      const auto six = (record.Word(0) >> (4 * i) & 15) | (record.Half(1) >> (2 * i) & 3) << 4;
      emit(i, unit * Record::Number(six - 32), none);
    }
  }
}
