#include "compute/formats/rows.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "base/half.h"
#include "compute/isa.h"

namespace tileweave::internal {
namespace {

#include "compute/formats/scales-inl.h"

// Bytes that are side by side in a run are so among the codes too, and move as one number.
template <int kRun>
using RunPiece = std::conditional_t<kRun == 1, uint8_t, uint64_t>;

template <typename Piece>
Piece LoadPiece(const uint8_t* from) {
  Piece piece = 0;
  std::memcpy(&piece, from, sizeof(piece));
  return piece;
}

// These two take whole runs. kShift is the place of the field's bits in a code; the low field is
// read first.
template <int kBits, int kRun, int kShift>
void ReadField(const uint8_t* __restrict bytes, int64_t count, uint8_t* __restrict codes) {
  using Piece = RunPiece<kRun>;
  constexpr auto kMask = static_cast<Piece>(0x0101010101010101U * ((1 << kBits) - 1));
  for (int64_t run = 0; run < count * kBits / 8 / kRun; ++run) {
    for (int step = 0; step < 8 / kBits; ++step) {
      for (int i = 0; i < kRun; i += sizeof(Piece)) {
        uint8_t* to = codes + (run * (8 / kBits) + step) * kRun + i;
        Piece piece = (LoadPiece<Piece>(bytes + run * kRun + i) >> (step * kBits) & kMask)
                      << kShift;
        if (kShift > 0) piece |= LoadPiece<Piece>(to);
        std::memcpy(to, &piece, sizeof(piece));
      }
    }
  }
}

template <int kBits, int kRun, int kShift>
void WriteField(const uint8_t* __restrict codes, int64_t count, uint8_t* __restrict bytes) {
  using Piece = RunPiece<kRun>;
  constexpr auto kMask = static_cast<Piece>(0x0101010101010101U * ((1 << kBits) - 1));
  for (int64_t run = 0; run < count * kBits / 8 / kRun; ++run) {
    for (int i = 0; i < kRun; i += sizeof(Piece)) {
      Piece piece = 0;
      for (int step = 0; step < 8 / kBits; ++step) {
        const uint8_t* from = codes + (run * (8 / kBits) + step) * kRun + i;
        piece |= (LoadPiece<Piece>(from) >> kShift & kMask) << (step * kBits);
      }
      std::memcpy(bytes + run * kRun + i, &piece, sizeof(piece));
    }
  }
}

struct FieldMover {
  void (*read)(const uint8_t*, int64_t, uint8_t*) = nullptr;
  void (*write)(const uint8_t*, int64_t, uint8_t*) = nullptr;
};

template <int kBits, int kRun, int kShift>
constexpr FieldMover MoverOf() {
  if constexpr (kBits == 0 || kBits > 8) {
    return {};
  } else {
    return {&ReadField<kBits, kRun, kShift>, &WriteField<kBits, kRun, kShift>};
  }
}

constexpr auto kMovers = ForEachFormat([]<Format kFormat>() {
  constexpr FormatTraits kTraits = TraitsOf(kFormat);
  return std::pair(MoverOf<kTraits.low.bits, kTraits.low.run, 0>(),
                   MoverOf<kTraits.high.bits, kTraits.high.run, kTraits.low.bits>());
});

// Calls visit(mover, byte, first, count) for each field of each stretch of adjacent codes.
template <typename Visit>
void ForEachField(Format format, int64_t count, const Visit& visit) {
  const FormatTraits& traits = TraitsOf(format);
  const auto& [low, high] = kMovers[Index(format)];
  if (!traits.interleaved) return visit(low, 0, 0, RoundUp(count, 8 / traits.bits()));
  for (int64_t first = 0, at = 0; first < count;
       first += traits.block, at += traits.block_bytes()) {
    visit(low, at + traits.low.at, first, traits.block);
    if (high.read != nullptr) visit(high, at + traits.high.at, first, traits.block);
  }
}

// Calls copy(byte of the row's codes, byte of the records, size) for the parts of each record.
template <typename Copy>
void ForEachInterleavedRecord(Format format, int64_t count, const Copy& copy) {
  const RecordTraits record = TraitsOf(format).record();
  const int64_t block_bytes = TraitsOf(format).block_bytes();
  const int head = 2 * record.halves;
  for (int64_t i = 0, blocks = CountBlocks(format, count); i < blocks; ++i) {
    for (int j = 0; j < head; j += 2)
      copy(i * block_bytes + record.halves_at + j, i * record.size() + j, 2);
    if (record.size() > head)
      copy(i * block_bytes + record.rest_at, i * record.size() + head, record.size() - head);
  }
}

template <ScaleKind kKind>
struct ScalarRecord {
  static constexpr RecordTraits kTraits = TraitsOf(kKind);

  template <typename T>
  uint32_t Load(int at) const {
    T piece = 0;
    std::memcpy(&piece, data + at, sizeof(piece));
    return piece;
  }

  uint32_t Half(int i) const { return Load<uint16_t>(2 * i); }
  uint32_t Word(int i) const { return Load<uint32_t>(2 * kTraits.halves + 4 * i); }
  uint32_t Byte() const { return Load<uint8_t>(kTraits.size() - 1); }
  float Fp16(int i) const { return Fp16ToFloat(Half(i)); }
  static float Number(uint32_t x) { return static_cast<float>(static_cast<int32_t>(x)); }
  static float Bits(uint32_t x) { return std::bit_cast<float>(x); }

  const std::byte* data;
};

template <ScaleKind kKind>
void DecodeScalesOf(const std::byte* record, Scale* groups) {
  if constexpr (kKind != ScaleKind::kNone) {
    DecodeRecord<kKind>(ScalarRecord<kKind>{record},
                        [&](int i, float scale, float offset) { groups[i] = {scale, offset}; });
  }
}

void DecodeCodes(const FormatTraits& traits, const uint8_t* __restrict codes, int64_t count,
                 float* __restrict numbers) {
  using enum CodeKind;
  if (traits.codes == kSigned) {
    for (int64_t i = 0; i < count; ++i) numbers[i] = static_cast<int8_t>(codes[i]);
  } else if (traits.codes == kUnsigned) {
    for (int64_t i = 0; i < count; ++i) numbers[i] = static_cast<float>(codes[i] - traits.zero);
  } else if (traits.codes == kDoubledE2M1 || traits.codes == kNonlinear) {
    const CodeTable table = TableOf(traits.codes);
    for (int64_t i = 0; i < count; ++i) numbers[i] = table[codes[i]];
  } else {
    ActiveIsa().codec->decode[static_cast<size_t>(CodeOf(traits.codes))](codes, count, numbers);
  }
}

void ApplyScale(OffsetKind kind, Scale by, int64_t count, float* values) {
  if (kind == OffsetKind::kAdded) {
    for (int64_t i = 0; i < count; ++i) values[i] = values[i] * by.scale + by.offset;
  } else {
    for (int64_t i = 0; i < count; ++i) values[i] = (values[i] - by.offset) * by.scale;
  }
}

}  // namespace

void ReadCodes(Format format, const void* row, int64_t count, uint8_t* codes) {
  ForEachField(format, count, [&](FieldMover by, int64_t at, int64_t first, int64_t n) {
    by.read(static_cast<const uint8_t*>(row) + at, n, codes + first);
  });
  std::fill(codes + count, codes + PaddedCount(format, count), 0);
}

void WriteCodes(Format format, const uint8_t* codes, int64_t count, void* row) {
  ForEachField(format, count, [&](FieldMover by, int64_t at, int64_t first, int64_t n) {
    by.write(codes + first, n, static_cast<uint8_t*>(row) + at);
  });
}

void ReadRecords(const ConstQuantizedView& row, int64_t count, std::byte* records) {
  if (!TraitsOf(row.format).interleaved)
    return CopyBytes(records, row.scales, ScaleBytes(row.format, count));
  ForEachInterleavedRecord(row.format, count, [&](int64_t from, int64_t to, int size) {
    std::memcpy(records + to, static_cast<const std::byte*>(row.codes) + from, size);
  });
}

void WriteRecords(const std::byte* records, int64_t count, const QuantizedView& row) {
  if (!TraitsOf(row.format).interleaved)
    return CopyBytes(row.scales, records, ScaleBytes(row.format, count));
  ForEachInterleavedRecord(row.format, count, [&](int64_t to, int64_t from, int size) {
    std::memcpy(static_cast<std::byte*>(row.codes) + to, records + from, size);
  });
}

void DecodeScales(ScaleKind kind, const std::byte* record, Scale* groups) {
  static constexpr auto kDecoders = []<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::array{&DecodeScalesOf<static_cast<ScaleKind>(kIndex)>...};
  }(std::make_index_sequence<kRecords.size()>());
  kDecoders[static_cast<size_t>(kind)](record, groups);
}

void DecodeValues(Format format, const uint8_t* codes, const std::byte* records, int64_t count,
                  float* values) {
  const FormatTraits& traits = TraitsOf(format);
  const int64_t padded = RoundUp(count, kMxBlock);
  if (traits.scales == ScaleKind::kE8M0) {
    return ActiveIsa().codec->dequantize[static_cast<size_t>(CodeOf(traits.codes))](
        codes, reinterpret_cast<const uint8_t*>(records), padded, values);
  }
  DecodeCodes(traits, codes, padded, values);
  const RecordTraits record = traits.record();
  const int64_t group = traits.block == 0 ? count : traits.block / record.groups;
  std::array<Scale, kMaxGroups> scales;
  for (int64_t first = 0; first < count; records += record.size()) {
    DecodeScales(traits.scales, records, scales.data());
    for (int i = 0; i < record.groups && first < count; ++i, first += group)
      ApplyScale(record.offset, scales[i], std::min(group, count - first), values + first);
  }
}

}  // namespace tileweave::internal
