#include "compute/quantized_weight.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <vector>

#include "base/buffer.h"
#include "base/bytes.h"
#include "base/float_mode.h"
#include "base/parallel.h"
#include "compute/formats/quantize.h"
#include "compute/formats/rows.h"
#include "compute/isa.h"

namespace tileweave::internal {
namespace {

constexpr auto kLineBytes = static_cast<int64_t>(kCacheLine);
constexpr int64_t kRowsAhead = 16;

// That of a panel of `depth` rows, with no address.
QuantizedPanel ShapeOfPanel(Format format, int64_t depth) {
  const FormatTraits& traits = TraitsOf(format);
  const int64_t steps = CeilDiv(depth, kStep);
  const int64_t records = depth == 0 ? 0 : CountBlocks(format, depth);
  const int64_t record_bytes = RoundUp(records * traits.record().size() * kSliverCols, kLineBytes);
  return {format,       nullptr, 0,    record_bytes + steps * traits.bits() * kLineBytes,
          record_bytes, records, steps};
}

int64_t PlaneBytes(int64_t depth, int64_t cols, Format format) {
  return CeilDiv(cols, kQuantizedCols) *
         (depth / kDepthBlock * ShapeOfPanel(format, kDepthBlock).sliver_bytes +
          ShapeOfPanel(format, depth % kDepthBlock).sliver_bytes);
}

Activations CopyOf(const Activations& rows, Format format, Buffer& memory) {
  const auto copy = MutableActivations::Dense(
      memory.Reserve<std::byte>(rows.rows() * RowBytes(format, rows.cols())), format, rows.rows(),
      rows.cols());
  CopyRows(rows, copy);
  return copy;
}

template <bool kInto, typename T>
void MovePiece(std::byte* in_sliver, void* own) {
  kInto ? std::memcpy(in_sliver, own, sizeof(T)) : std::memcpy(own, in_sliver, sizeof(T));
}

// One column's codes in so many steps.
template <bool kInto, int kBits>
void MoveCodes(std::byte* lines, int64_t steps, uint32_t* quads) {
  constexpr auto kBytes = [](int bits) { return 0x01010101U * ((1 << bits) - 1); };
  for (; steps > 0; --steps, lines += kBits * kLineBytes, quads += kQuadsPerStep) {
    std::array<uint32_t, kBits + 1> words = {};
    const auto move_words = [&] {
      for (int i = 0; i < kBits; ++i) MovePiece<kInto, uint32_t>(lines + i * kLineBytes, &words[i]);
    };
    if (!kInto) move_words();
#pragma GCC unroll 8
    for (int q = 0; q < kQuadsPerStep; ++q) {
      const int line = q * kBits / 8;
      const int shift = q * kBits % 8;
      const int low = std::min(kBits, 8 - shift);  // The bits that are in this line.
      if (kInto) {
        words[line] |= (quads[q] & kBytes(low)) << shift;
        words[line + 1] |= quads[q] >> low & kBytes(kBits - low);
      } else {
        quads[q] = (words[line] >> shift & kBytes(low)) | (words[line + 1] & kBytes(kBits - low))
                                                              << low;
      }
    }
    if (kInto) move_words();
  }
}

void Interleave(std::array<const std::byte*, 4> rows, int64_t count, std::byte* __restrict to) {
  for (int64_t j = 0; j < count; ++j) {
    for (int i = 0; i < 4; ++i) to[4 * j + i] = rows[i][j];
  }
}

// The rows of a kernel's tile are too short for the hardware to guess the next.
void PrefetchRow(const Activations& row) {
  const ConstMatrixView codes = row.code_bytes();
  for (int64_t at = 0; at < std::min<int64_t>(codes.cols, 2048); at += kLineBytes)
    __builtin_prefetch(codes.At(0, at), 0, 2);
  __builtin_prefetch(row.codes().scales, 0, 2);
}

// By bits - 1.
template <bool kInto>
constexpr auto kCodeMovers = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
  return std::array{&MoveCodes<kInto, kIndex + 1>...};
}(std::make_integer_sequence<int, 8>());

}  // namespace

// One column of a weight: a byte for each code, and its records.
class QuantizedWeight::Column {
 public:
  Column(int64_t depth, Format format)
      : traits_(TraitsOf(format)),
        format_(format),
        depth_(depth),
        quads_(PaddedCount(format, depth) / 4),
        records_(CountBlocks(format, depth) * traits_.record().size()) {}

  uint32_t* quads() { return quads_.data(); }
  uint8_t* codes() { return reinterpret_cast<uint8_t*>(quads_.data()); }
  std::byte* records() { return records_.data(); }

  // For a column that only pads the weight. The E8M0 byte 0 is a denormal, which is slow on some
  // CPUs.
  void BecomePadding() {
    std::ranges::fill(quads_, 0);
    std::ranges::fill(records_, std::byte{127});
  }

  // Returns whether it is regular.
  bool Read(const ConstQuantizedView& row) {
    ReadCodes(format_, row.codes, depth_, codes());
    ReadRecords(row, depth_, records());
    if (!DecodesFast(format_) || depth_ == 0) return true;
    if (traits_.scales == ScaleKind::kE8M0) EvenOutScales();
    return HasFiniteCodes() && HasTameScales();
  }

 private:
  // Gives blocks of zeros a neighbour's scale. That changes no value, and keeps a column regular.
  void EvenOutScales() {
    const uint32_t magnitudes = 0x01010101U * ((1 << (traits_.bits() - 1)) - 1);
    const auto matters = [&](size_t block) {
      return records_[block] == std::byte{0xFF} ||
             std::ranges::any_of(std::span(quads_).subspan(block * kQuadsPerStep, kQuadsPerStep),
                                 [&](uint32_t quad) { return (quad & magnitudes) != 0; });
    };
    size_t first = 0;
    while (first < records_.size() && !matters(first)) ++first;
    std::byte scale = first < records_.size() ? records_[first] : std::byte{127};
    for (size_t block = 0; block < records_.size(); ++block) {
      if (matters(block)) scale = records_[block];
      records_[block] = scale;
    }
  }

  bool HasFiniteCodes() const {
    if (!IsFp8(traits_.codes)) return true;
    // Adding this to a magnitude carries into the sign bit just if the code is not finite.
    const uint32_t headroom = traits_.codes == CodeKind::kE4M3 ? 0x01010101 : 0x04040404;
    uint32_t carries = 0;
    for (const uint32_t quad : quads_) carries |= (quad & 0x7F7F7F7F) + headroom;
    return (carries & 0x80808080) == 0;
  }

  bool HasTameScales() const {
    const auto is_exact = [&](const std::byte* record) {
      Scale decoded = {};
      DecodeScales(traits_.scales, record, &decoded);
      const float factor = DecodingFactor(traits_.codes);
      // No code is as large as 2^16.
      return decoded.scale * factor / factor == decoded.scale && std::abs(decoded.scale) < 0x1p100F;
    };
    if (traits_.scales == ScaleKind::kE8M0) {
      const auto [least, greatest] = std::ranges::minmax(records_);
      return std::to_integer<int>(greatest) - std::to_integer<int>(least) <= kMaxScaleSpread &&
             is_exact(&least) && is_exact(&greatest);
    }
    for (size_t at = 0; at < records_.size(); at += traits_.record().size()) {
      if (!is_exact(&records_[at])) return false;
    }
    return true;
  }

  const FormatTraits& traits_;
  Format format_;
  int64_t depth_;
  std::vector<uint32_t> quads_;
  std::vector<std::byte> records_;
};

QuantizedWeight::QuantizedWeight(const std::byte* memory, int64_t depth, int64_t cols,
                                 Format format)
    : memory_(memory),
      depth_(depth),
      cols_(cols),
      format_(format),
      plane_bytes_(PlaneBytes(depth, cols, format)) {}

size_t QuantizedWeight::Bytes(int64_t depth, int64_t cols, Format format, bool ordered) {
  return kCacheLine + kSlivers * PlaneBytes(depth, cols, format) +
         (ordered ? depth * sizeof(int32_t) : 0);
}

RowOrder QuantizedWeight::order() const {
  if (memory_[kOrderedFlag] == std::byte{0}) return {};
  return {reinterpret_cast<const int32_t*>(memory_ + kCacheLine + kSlivers * plane_bytes_),
          static_cast<size_t>(depth_)};
}

QuantizedPanel QuantizedWeight::Panel(int64_t k, int64_t col) const {
  QuantizedPanel panel = ShapeOfPanel(format_, std::min(kDepthBlock, depth_ - k));
  panel.data = memory_ + kCacheLine + PlaneBytes(k, cols_, format_) +
               col / kQuantizedCols * panel.sliver_bytes;
  panel.plane_bytes = plane_bytes_;
  return panel;
}

void QuantizedWeight::Widen(int64_t k, int64_t col, PanelScales& scratch, float* out) const {
  const DefaultFloatMode mode;
  const Isa& isa = ActiveIsa();
  const QuantizedPanel panel = Panel(k, col);
  const Range cols = {col % kQuantizedCols, isa.gemm->panel_cols};
  isa.sliver->decode_scales[Index(format_)](panel, cols, /*for_integers=*/false, scratch);
  isa.sliver->widen[Index(format_)][regular() ? 1 : 0](panel, scratch, cols.begin, out);
}

template <bool kInto>
void QuantizedWeight::Move(int64_t col, Column& column) const {
  const FormatTraits& traits = TraitsOf(format_);
  const RecordTraits record = traits.record();
  const int64_t lane = col % kSliverCols;
  for (int64_t k = 0; k < depth_; k += kDepthBlock) {
    const QuantizedPanel panel = Panel(k, col);
    auto* sliver =
        const_cast<std::byte*>(panel.data) + col % kQuantizedCols / kSliverCols * panel.plane_bytes;
    std::byte* own = column.records() + (traits.block == 0 ? 0 : k / traits.block * record.size());
    int64_t at = 0;
    const auto move = [&]<typename T>(T /*type*/, int count) {
      for (int i = 0; i < count; ++i, at += sizeof(T))
        MovePiece<kInto, T>(sliver + at * kSliverCols + lane * sizeof(T), own + at);
    };
    for (int64_t i = 0; i < panel.records; ++i) {
      move(uint16_t{}, record.halves);
      move(uint32_t{}, record.words);
      move(uint8_t{}, record.bytes);
    }
    kCodeMovers<kInto>[traits.bits() - 1](sliver + panel.record_bytes + 4 * lane, panel.steps,
                                          column.quads() + k / 4);
  }
}

bool QuantizedWeight::PackPanels(const Activations& transposed, Range panels) const {
  const DefaultFloatMode mode;
  Column column(depth_, format_);
  Buffer dense;
  Buffer rounded;
  bool regular = true;
  for (int64_t panel = panels.begin; panel < panels.end(); ++panel) {
    const int64_t first = panel * kQuantizedCols;
    const int64_t count = std::min(kQuantizedCols, cols_ - first);
    Activations slab = transposed.Rows(first, count);
    // Transposed a tile at a time.
    if (!slab.quantized() && slab.floats().col_stride != 1)
      slab = CopyOf(slab, Format::kFp32, dense);
    for (int64_t i = 0; i < count; ++i) {
      const Activations row = slab.Rows(i, 1);
      if (slab.quantized() && first + i + kRowsAhead / 4 < cols_)
        PrefetchRow(transposed.Rows(first + i + kRowsAhead / 4, 1));
      regular &= column.Read((row.quantized() ? row : CopyOf(row, format_, rounded)).codes());
      Move<true>(first + i, column);
    }
    if (count == kQuantizedCols || TraitsOf(format_).record().size() > 1) continue;
    column.BecomePadding();
    for (int64_t i = count; i < kQuantizedCols; ++i) Move<true>(first + i, column);
  }
  return regular;
}

void QuantizedWeight::Pack(const Activations& transposed, Format format, RowOrder order,
                           std::byte* memory, Executor* executor) {
  const QuantizedWeight weight(memory, transposed.cols(), transposed.rows(), format);
  const size_t bytes = Bytes(weight.depth_, weight.cols_, format, false);
  std::memset(memory, 0, bytes);
  CopyBytes(memory + bytes, order.data(), order.size_bytes());
  std::atomic<bool> regular = true;
  const auto pack = [&](Range panels) {
    if (!weight.PackPanels(transposed, panels)) regular = false;
  };
  const int64_t panels = CeilDiv(weight.cols_, kQuantizedCols);
  constexpr int64_t kGrainRows = 4096;
  executor == nullptr ? pack({0, panels})
                      : ParallelFor(*executor, panels, kGrainRows / (weight.depth_ + 1), pack);
  memory[kRegularFlag] = std::byte{regular.load()};
  memory[kOrderedFlag] = std::byte{!order.empty()};
}

void QuantizedWeight::PackBytes(const std::byte* b, int64_t stride, int64_t depth, int64_t cols,
                                std::byte* memory) {
  const QuantizedWeight weight(memory, depth, cols, Format::kInt8);
  const int64_t width = RoundUp(cols, kQuantizedCols);
  std::vector<std::byte> lines(4 * width), zeros(cols);
  memory[kRegularFlag] = std::byte{1};
  memory[kOrderedFlag] = std::byte{0};
  for (int64_t first = 0; first < depth; first += kDepthBlock) {
    const QuantizedPanel panel = weight.Panel(first, 0);
    const auto sliver = [&](int64_t col) {
      return const_cast<std::byte*>(panel.data) + col / kQuantizedCols * panel.sliver_bytes +
             col % kQuantizedCols / kSliverCols * panel.plane_bytes;
    };
    for (int64_t col = 0; col < width; col += kSliverCols)
      std::fill_n(reinterpret_cast<float*>(sliver(col)), kSliverCols, 1.0F);
    for (int64_t quad = 0; quad < panel.steps * kQuadsPerStep; ++quad) {
      const auto row = [&](int64_t i) {
        const int64_t k = first + 4 * quad + i;
        return k < depth ? b + k * stride : zeros.data();
      };
      // The rows are short, and lie in different pages.
      for (int64_t i = 0; i < 4; ++i) {
        for (int64_t col = 0; col < cols; col += kLineBytes)
          __builtin_prefetch(row(kRowsAhead + i) + col);
      }
      Interleave({row(0), row(1), row(2), row(3)}, cols, lines.data());
      for (int64_t col = 0; col < width; col += kSliverCols)
        std::memcpy(sliver(col) + panel.record_bytes + quad * kLineBytes, &lines[4 * col],
                    kLineBytes);
    }
  }
}

void QuantizedWeight::Unpack(int64_t first, const MutableActivations& out) const {
  const DefaultFloatMode mode;
  Column column(depth_, format_);
  if (out.quantized()) {
    for (int64_t i = 0; i < out.rows(); ++i) {
      Move<false>(first + i, column);
      WriteCodes(format_, column.codes(), depth_, out.Rows(i, 1).codes().codes);
      WriteRecords(column.records(), depth_, out.Rows(i, 1).codes());
    }
    return;
  }
  // A slab at a time, since `out` is often transposed.
  const int64_t pitch = PaddedCount(format_, depth_);
  const RowOrder rows = order();
  std::vector<float> slab(std::min(kQuantizedCols, out.rows()) * pitch);
  std::vector<float> stored(rows.empty() ? 0 : pitch);
  for (int64_t done = 0; done < out.rows(); done += kQuantizedCols) {
    const int64_t count = std::min(kQuantizedCols, out.rows() - done);
    for (int64_t i = 0; i < count; ++i) {
      float* values = slab.data() + i * pitch;
      Move<false>(first + done + i, column);
      DecodeValues(format_, column.codes(), column.records(), depth_,
                   rows.empty() ? values : stored.data());
      for (size_t k = 0; k < rows.size(); ++k) values[rows[k]] = stored[k];
    }
    CopyRows(ConstMatrixView{slab.data(), DType::kFp32, count, depth_, pitch, 1},
             out.Rows(done, count));
  }
}

}  // namespace tileweave::internal
