#include "compute/quantized_weight.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "base/buffer.h"
#include "base/float_mode.h"
#include "compute/isa.h"
#include "compute/quantize.h"

namespace tileweave::internal {
namespace {

int64_t PanelsOffset(int64_t cols, Format format) {
  const int64_t scales = format == Format::kInt8 ? RoundUp(cols, kQuantizedCols) : 0;
  return static_cast<int64_t>(kCacheLine + scales * sizeof(float));
}

int64_t PlaneBytes(int64_t depth, int64_t cols, Format format) {
  const int64_t whole = depth / kDepthBlock * SliverBytes(format, kDepthBlock / kMxBlock);
  return CeilDiv(cols, kQuantizedCols) *
         (whole + SliverBytes(format, CeilDiv(depth % kDepthBlock, kMxBlock)));
}

// Exchanges the bits under `mask` with those `shift` places above them.
constexpr uint32_t SwapBits(uint32_t word, uint32_t mask, int shift) {
  const uint32_t difference = (word ^ word >> shift) & mask;
  return word ^ difference ^ difference << shift;
}

// Between eight FP4 codes in adjacent order, and in that of a panel.
constexpr uint32_t ToPanelOrder(uint32_t word) {
  return SwapBits(SwapBits(word, 0x0000FF00, 8), 0x00F000F0, 4);
}
constexpr uint32_t ToAdjacentOrder(uint32_t word) {
  return SwapBits(SwapBits(word, 0x00F000F0, 4), 0x0000FF00, 8);
}
static_assert(ToPanelOrder(0x76543210) == 0x73625140 && ToAdjacentOrder(0x73625140) == 0x76543210);

// One column of a weight as a quantized row, padded to whole blocks.
struct Column {
  Column(int64_t depth, Format format)
      : words(CodeBytes(format, RoundUp(depth, kMxBlock)) / 4),
        scales(ScaleBytes(format, depth)),
        view(QuantizedView::RowMajor(words.data(), scales.data(), format, 1, depth)) {}

  std::vector<uint32_t> words;
  std::vector<uint8_t> scales;
  MutableActivations view;
};

std::span<const uint32_t> WordsOf(const Column& column, size_t block) {
  const size_t count = CodeBytes(column.view.format(), kMxBlock) / 4;
  return std::span(column.words).subspan(block * count, count);
}

// Gives blocks of zeros a neighbour's scale. That changes no value, and keeps a column regular.
void EvenOutScales(Column& column) {
  const uint32_t magnitudes = column.view.format() == Format::kMxFp4 ? 0x77777777 : 0x7F7F7F7F;
  const auto matters = [&](size_t block) {
    return column.scales[block] == 0xFF ||
           std::ranges::any_of(WordsOf(column, block),
                               [&](uint32_t word) { return (word & magnitudes) != 0; });
  };
  size_t first = 0;
  while (first < column.scales.size() && !matters(first)) ++first;
  uint8_t scale = first < column.scales.size() ? column.scales[first] : 127;
  for (size_t block = 0; block < column.scales.size(); ++block) {
    if (matters(block)) scale = column.scales[block];
    column.scales[block] = scale;
  }
}

bool IsRegular(const Column& column) {
  const Format format = column.view.format();
  const auto is_exact = [&](float scale) {
    // No code is as large as 2^16.
    return scale * DecodingFactor(format) / DecodingFactor(format) == scale &&
           std::abs(scale) < 0x1p100F;
  };
  if (format == Format::kInt8) return is_exact(Int8Scale(column.view, 0));
  if (column.scales.empty()) return true;
  // Adding this to an FP8 magnitude carries into the sign bit just if the code is not finite.
  const uint32_t headroom = format == Format::kMxFp8 ? 0x01010101 : 0x04040404;
  uint32_t carries = 0;
  for (const uint32_t word : column.words) carries |= (word & 0x7F7F7F7F) + headroom;
  const auto [least, greatest] = std::ranges::minmax(column.scales);
  return (format == Format::kMxFp4 || (carries & 0x80808080) == 0) && greatest != 0xFF &&
         greatest - least <= kMaxScaleSpread && is_exact(std::ldexp(1.0F, least - 127)) &&
         is_exact(std::ldexp(1.0F, greatest - 127));
}

}  // namespace

QuantizedWeight::QuantizedWeight(const std::byte* memory, int64_t depth, int64_t cols,
                                 Format format)
    : memory_(memory),
      depth_(depth),
      cols_(cols),
      format_(format),
      plane_bytes_(PlaneBytes(depth, cols, format)) {}

size_t QuantizedWeight::Bytes(int64_t depth, int64_t cols, Format format) {
  return PanelsOffset(cols, format) + kSlivers * PlaneBytes(depth, cols, format);
}

QuantizedPanel QuantizedWeight::Panel(int64_t k, int64_t col) const {
  const int64_t blocks = CeilDiv(std::min(kDepthBlock, depth_ - k), kMxBlock);
  const int64_t before =
      PlaneBytes(k, cols_, format_) + col / kQuantizedCols * SliverBytes(format_, blocks);
  const auto* scales = reinterpret_cast<const float*>(memory_ + kCacheLine);
  return {memory_ + PanelsOffset(cols_, format_) + before, plane_bytes_, blocks,
          format_ == Format::kInt8 ? scales + RoundDown(col, kQuantizedCols) : nullptr};
}

void QuantizedWeight::Widen(int64_t k, int64_t col, float* out) const {
  const DefaultFloatMode mode;
  ActiveIsa().quantized->widen[QuantizedIndex(format_)][regular() ? 1 : 0](
      Panel(k, col), col % kQuantizedCols, out);
}

template <typename MoveScale, typename MoveWord>
void QuantizedWeight::ForEachPiece(int64_t col, const MoveScale& move_scale,
                                   const MoveWord& move_word) const {
  const int64_t lane = col % kSliverCols;
  const int64_t lines = CodeBytes(format_, kMxBlock) / 4;
  for (int64_t i = 0; format_ == Format::kInt8 && i < 4; ++i)
    move_scale(kCacheLine + 4 * col + i, i);
  for (int64_t k = 0; k < depth_; k += kDepthBlock) {
    const QuantizedPanel panel = Panel(k, col);
    const int64_t sliver =
        panel.data - memory_ + col % kQuantizedCols / kSliverCols * panel.plane_bytes;
    const int64_t words = sliver + SliverScaleBytes(format_, panel.blocks);
    for (int64_t block = 0; format_ != Format::kInt8 && block < panel.blocks; ++block)
      move_scale(sliver + block * kSliverCols + lane, k / kMxBlock + block);
    for (int64_t line = 0; line < panel.blocks * lines; ++line)
      move_word(words + 4 * (line * kSliverCols + lane), k / kMxBlock * lines + line);
  }
}

void QuantizedWeight::Pack(const Activations& transposed, Format format, std::byte* memory) {
  const int64_t depth = transposed.cols();
  const int64_t cols = transposed.rows();
  const QuantizedWeight weight(memory, depth, cols, format);
  const DefaultFloatMode mode;
  std::memset(memory, 0, Bytes(depth, cols, format));
  Column column(depth, format);
  Buffer staging;
  bool regular = true;
  for (int64_t first = 0; first < cols; first += kQuantizedCols) {
    Activations slab = transposed.Rows(first, std::min(kQuantizedCols, cols - first));
    if (!slab.quantized() && slab.floats().col_stride != 1) {  // Transposed a tile at a time.
      const auto dense = MatrixView::RowMajor(staging.Reserve<float>(slab.rows() * depth),
                                              DType::kFp32, slab.rows(), depth);
      CopyRows(slab, dense);
      slab = dense;
    }
    for (int64_t i = 0; i < slab.rows(); ++i) {
      CopyRows(slab.Rows(i, 1), column.view);
      if (format == Format::kMxFp4 && depth % 2 == 1)
        column.words[depth / 8] &= (1U << 4 * (depth % 8)) - 1;
      if (format != Format::kInt8) EvenOutScales(column);
      regular = regular && IsRegular(column);
      weight.ForEachPiece(
          first + i,
          [&](int64_t offset, int64_t index) { memory[offset] = std::byte{column.scales[index]}; },
          [&](int64_t offset, int64_t index) {
            const uint32_t word =
                format == Format::kMxFp4 ? ToPanelOrder(column.words[index]) : column.words[index];
            std::memcpy(memory + offset, &word, sizeof(word));
          });
    }
  }
  // The scale byte 0 is a denormal, which is slow on some CPUs.
  for (int64_t col = cols; col % kQuantizedCols != 0 && format != Format::kInt8; ++col)
    weight.ForEachPiece(
        col, [&](int64_t offset, int64_t /*index*/) { memory[offset] = std::byte{127}; },
        [](int64_t /*offset*/, int64_t /*index*/) {});
  memory[0] = std::byte{regular};
}

void QuantizedWeight::Unpack(int64_t first, const MutableActivations& out) const {
  Column column(depth_, format_);
  Buffer staging;
  for (int64_t done = 0; done < out.rows(); done += kQuantizedCols) {
    const MutableActivations slab = out.Rows(done, std::min(kQuantizedCols, out.rows() - done));
    const bool staged = !slab.quantized() && slab.floats().col_stride != 1;
    const MutableActivations to =
        staged ? MatrixView::RowMajor(staging.Reserve<float>(slab.rows() * depth_), DType::kFp32,
                                      slab.rows(), depth_)
               : slab;
    for (int64_t i = 0; i < slab.rows(); ++i) {
      ForEachPiece(
          first + done + i,
          [&](int64_t offset, int64_t index) {
            column.scales[index] = static_cast<uint8_t>(memory_[offset]);
          },
          [&](int64_t offset, int64_t index) {
            uint32_t word = 0;
            std::memcpy(&word, memory_ + offset, sizeof(word));
            column.words[index] = format_ == Format::kMxFp4 ? ToAdjacentOrder(word) : word;
          });
      CopyRows(column.view, to.Rows(i, 1));
    }
    if (staged) CopyRows(to, slab);
  }
}

}  // namespace tileweave::internal
