#include "launch/tile_services.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "compute/convert.h"
#include "compute/matmul.h"
#include "compute/tile.h"
#include "compute/tile_numbers.h"

namespace tileweave::internal {
namespace {

constexpr int64_t kScaleGroup = 32;
// FP32 holds a sum of this many products of bytes exactly.
constexpr int64_t kExactDepth = 1024;

Element ElementOf(const TileRef& tile) { return static_cast<Element>(tile.element); }

std::byte* ElementAt(const TileRef& tile, int64_t row, int64_t col) {
  return tile.data + (row * tile.row_stride + col * tile.col_stride) * Bytes(ElementOf(tile));
}

TileRef Flipped(const TileRef& tile) {
  return {tile.data, tile.element, tile.cols, tile.rows, tile.col_stride, tile.row_stride};
}

// If the GEMM can read it as it is.
std::optional<MatrixView> AsMatrix(const TileRef& tile) {
  const Element element = ElementOf(tile);
  if (element != Element::kF32 && element != Element::kBf16 && element != Element::kF16)
    return std::nullopt;
  const DType dtype = element == Element::kF32    ? DType::kFp32
                      : element == Element::kBf16 ? DType::kBf16
                                                  : DType::kFp16;
  return MatrixView{tile.data, dtype, tile.rows, tile.cols, tile.row_stride, tile.col_stride};
}

std::array<float, 256> ValuesOfBytes(Element element) {
  std::array<float, 256> values = {};
  for (int bits = 0; bits < (IsPair(element) ? 16 : 256); ++bits)
    values[bits] = static_cast<float>(DecodeElement(bits, element));
  return values;
}

// A factor with K along its rows. One of bytes is decoded into `storage`, and scaled.
ConstMatrixView Factor(const TileRef& codes, const TileRef& scales, std::vector<float>& storage) {
  if (const auto matrix = AsMatrix(codes)) return *matrix;
  static const std::array<float, 256> powers = ValuesOfBytes(Element::kE8M0);
  const std::array<float, 256> values = ValuesOfBytes(ElementOf(codes));
  const bool pairs = IsPair(ElementOf(codes));
  const int64_t depth = codes.cols * (pairs ? 2 : 1);
  storage.resize(codes.rows * depth);
  for (int64_t i = 0; i < codes.rows; ++i) {
    for (int64_t first = 0; first < depth; first += kScaleGroup) {
      const float scale =
          scales.data == nullptr
              ? 1
              : powers[std::to_integer<int>(*ElementAt(scales, i, first / kScaleGroup))];
      for (int64_t k = first; k < std::min(first + kScaleGroup, depth); ++k) {
        const int byte = std::to_integer<int>(*ElementAt(codes, i, pairs ? k / 2 : k));
        storage[i * depth + k] = scale * values[pairs ? byte >> 4 * (k % 2) & 0xF : byte];
      }
    }
  }
  return ConstMatrixView::RowMajor(storage.data(), DType::kFp32, codes.rows, depth);
}

template <typename Sum>
class TileSink final : public Sink {
 public:
  TileSink(const TileRef& tile, bool accumulate) : tile_(tile), accumulate_(accumulate) {}

  void Store(int64_t row, int64_t col, const ConstMatrixView& sums) override {
    for (int64_t i = 0; i < sums.rows; ++i) {
      const float* from = static_cast<const float*>(sums.data) + i * sums.row_stride;
      Sum* to = reinterpret_cast<Sum*>(tile_.data) + (row + i) * tile_.row_stride + col;
      // A run of known length needs no loop.
      int64_t j = 0;
      for (; j + kRun <= sums.cols; j += kRun) StoreRun(from + j, to + j, kRun);
      StoreRun(from + j, to + j, sums.cols - j);
    }
  }

 private:
  static constexpr int64_t kRun = 16;

  void StoreRun(const float* __restrict from, Sum* __restrict to, int64_t count) const {
    for (int64_t j = 0; j < count && accumulate_; ++j) to[j] += static_cast<Sum>(from[j]);
    for (int64_t j = 0; j < count && !accumulate_; ++j) to[j] = static_cast<Sum>(from[j]);
  }

  TileRef tile_;
  bool accumulate_;
};

void Multiply(const ConstMatrixView& a, const ConstMatrixView& b, Sink&& sink) {
  Weight weight((WeightRef(b)));
  // The driver would pack it anew for each band of rows.
  if (a.rows > MaxTileRows() && !b.empty()) {
    thread_local Buffer panels;
    const Format format = weight.format();
    auto* memory = panels.Reserve<std::byte>(Weight::PackedBytes(b.rows, b.cols, format));
    Weight::PackInto(b.Transposed(), format, memory);
    weight = Weight::InMemory(memory, b.rows, b.cols, format);
  }
  GridSchedule schedule(a.rows, weight, {a.rows, b.cols});
  MatrixSource source(a);
  RunGemm(schedule, source, sink, nullptr);
}

template <size_t kWidth>
void CopyStrided(const TileRef& from, const TileRef& to) {
  for (int64_t i = 0; i < to.rows; ++i) {
    for (int64_t j = 0; j < to.cols; ++j)
      std::memcpy(ElementAt(to, i, j), ElementAt(from, i, j), kWidth);
  }
}

}  // namespace

void CopyTile(const TileRef& from, const TileRef& to) {
  const int64_t width = Bytes(ElementOf(to));
  if (to.rows == 0 || to.cols == 0) return;
  const auto source = AsMatrix(from), target = AsMatrix(to);
  if (from.element == to.element && from.col_stride == 1 && to.col_stride == 1) {
    for (int64_t i = 0; i < to.rows; ++i)
      std::memmove(ElementAt(to, i, 0), ElementAt(from, i, 0), to.cols * width);
  } else if (from.element == to.element) {
    (width == 1   ? CopyStrided<1>
     : width == 2 ? CopyStrided<2>
     : width == 4 ? CopyStrided<4>
                  : CopyStrided<8>)(from, to);
  } else if (source && target) {
    Convert(source->Slice(0, to.rows, 0, to.cols), *target);
  } else {
    for (int64_t i = 0; i < to.rows; ++i) {
      for (int64_t j = 0; j < to.cols; ++j) {
        uint64_t bits = 0;
        std::memcpy(&bits, ElementAt(from, i, j), Bytes(ElementOf(from)));
        bits = EncodeElement(DecodeElement(bits, ElementOf(from)), ElementOf(to));
        std::memcpy(ElementAt(to, i, j), &bits, width);
      }
    }
  }
}

void MultiplyTiles(const TileRef* operands, bool accumulate) {
  const TileRef& sums = operands[0];
  if (sums.rows == 0 || sums.cols == 0) return;
  thread_local std::array<std::vector<float>, 2> decoded;
  const ConstMatrixView a = Factor(operands[1], operands[3], decoded[0]),
                        b = Factor(Flipped(operands[2]), Flipped(operands[4]), decoded[1])
                                .Transposed();
  if (ElementOf(sums) == Element::kF32) return Multiply(a, b, TileSink<float>(sums, accumulate));
  for (int64_t k = 0; k == 0 || k < a.cols; k += kExactDepth) {
    const int64_t depth = std::min(kExactDepth, a.cols - k);
    Multiply(a.Slice(0, a.rows, k, depth), b.Slice(k, depth, 0, b.cols),
             TileSink<int32_t>(sums, accumulate || k > 0));
  }
}

}  // namespace tileweave::internal
