#include "launch/tile_services.h"

#include <algorithm>
#include <cstring>


#include "compute/convert.h"
#include "compute/matmul.h"
#include "compute/tile.h"
#include "compute/tile_numbers.h"
#include "compute/quantize.h"

namespace tileweave::internal {
namespace {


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

// The tile itself if its rows have no gaps, or else a copy.
TileRef DenseRows(const TileRef& tile, Buffer& storage) {
  if (tile.col_stride == 1) return tile;
  const TileRef copy = {storage.Reserve<std::byte>(tile.rows * tile.cols), tile.element, tile.rows, tile.cols, tile.cols, 1};
  CopyTile(tile, copy);
  return copy;
}

// For a factor of bytes.
struct FactorStorage {
  Buffer codes, scales, values;
};

// A factor with K along its rows. One of bytes is decoded into `storage`, and scaled.
ConstMatrixView Factor(const TileRef& given, const TileRef& scales, FactorStorage& storage) {
  if (const auto matrix = AsMatrix(given)) return *matrix;
  if (scales.data == nullptr && given.row_stride == 1 && given.col_stride != 1)
    return Factor(Flipped(given), scales, storage).Transposed();
  const TileRef codes = DenseRows(given, storage.codes);
  const Element element = ElementOf(codes);
  const int64_t depth = codes.cols * (IsPair(element) ? 2 : 1);
  // Rows that are a power of two apart would evict each other.
  const int64_t pitch = depth + 16;
  auto* values = storage.values.Reserve<float>(codes.rows * pitch);
  const MatrixView result = {values, DType::kFp32, codes.rows, depth, pitch, 1};
  if (scales.data != nullptr) {
    const TileRef powers = DenseRows(scales, storage.scales);
    const Format format = IsPair(element) ? Format::kMxFp4 : element == Element::kE4M3 ? Format::kMxFp8 : Format::kMxFp8E5M2;
    CopyRows(ConstQuantizedView{format, codes.rows, depth, codes.data, codes.row_stride, powers.data, powers.row_stride}, result);
    return result;
  }
  const Code code = element == Element::kE4M3 ? Code::kE4M3 : element == Element::kE5M2 ? Code::kE5M2 : Code::kHiFloat8;
  for (int64_t i = 0; i < codes.rows; ++i) {
    Decode(std::span(reinterpret_cast<const uint8_t*>(ElementAt(codes, i, 0)), depth), code, std::span(values + i * pitch, depth));
  }
  return result;
}

Activations AsInt8(const TileRef& tile, Buffer& storage) {
  static constexpr float kScale = 1;
  const TileRef codes = DenseRows(tile, storage);
  return ConstQuantizedView{Format::kInt8, codes.rows, codes.cols, codes.data, codes.row_stride, &kScale, 0};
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

// Both factors have K along their rows.
void Multiply(const Activations& a, const Activations& b, Sink&& sink) {
  const auto packed = [&] {
    thread_local Buffer panels;
    auto* memory = panels.Reserve<std::byte>(Weight::PackedBytes(b.cols(), b.rows(), b.format()));
    Weight::PackInto(b, b.format(), memory);
    return Weight::InMemory(memory, b.cols(), b.rows(), b.format());
  };
  // The driver would pack a tall product's weight anew for each band of rows.
  const Weight weight = b.quantized() || (a.rows() > MaxTileRows() && b.cols() > 0) ? packed() : Weight(WeightRef(b.floats().Transposed()));
  GridSchedule schedule(a.rows(), weight, {a.rows(), b.rows()});
  MatrixSource source(a);
  RunGemm(schedule, source, sink, nullptr);
}

// In strips, so that a transposition uses each cache line whole.
template <int64_t kWidth>
void CopyStrided(TileRef from, TileRef to) {
  const int64_t strip = from.row_stride == 1 || to.row_stride == 1 ? 8 : to.cols;
  for (int64_t first = 0; first < to.cols; first += strip) {
    for (int64_t i = 0; i < to.rows; ++i) {
      const std::byte* source = from.data + i * from.row_stride * kWidth;
      std::byte* target = to.data + i * to.row_stride * kWidth;
      for (int64_t j = first; j < std::min(first + strip, to.cols); ++j)
        std::memcpy(target + j * to.col_stride * kWidth, source + j * from.col_stride * kWidth, kWidth);
    }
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
  thread_local std::array<FactorStorage, 2> storage;
  if (ElementOf(sums) == Element::kF32) {
    return Multiply(Factor(operands[1], operands[3], storage[0]), Factor(Flipped(operands[2]), Flipped(operands[4]), storage[1]), TileSink<float>(sums, accumulate));
  }
  const Activations a = AsInt8(operands[1], storage[0].codes), b = AsInt8(Flipped(operands[2]), storage[1].codes);
  for (int64_t k = 0; k == 0 || k < a.cols(); k += kExactDepth) {
    const int64_t depth = std::min(kExactDepth, a.cols() - k);
    Multiply(a.Cols(k, depth), b.Cols(k, depth), TileSink<int32_t>(sums, accumulate || k > 0));
  }
}

}  // namespace tileweave::internal
