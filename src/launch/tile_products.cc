#include "launch/tile_services.h"

#include <algorithm>

#include "compute/matmul.h"
#include "compute/packed_header.h"
#include "compute/tile.h"
#include "launch/tile_ref.h"

namespace tileweave::internal {
namespace {

// FP32 holds a sum of this many products of bytes exactly.
constexpr int64_t kExactDepth = 1024;
// In elements. A larger copy would leave the caches before it is used again.
constexpr int64_t kMostPacked = 4 << 20;

// The tile itself if its rows have no gaps, or else a copy.
TileRef DenseRows(const TileRef& tile, Buffer& storage) {
  if (tile.col_stride == 1) return tile;
  const TileRef copy = {storage.Reserve<std::byte>(tile.rows * tile.cols),
                        tile.element,
                        tile.rows,
                        tile.cols,
                        tile.cols,
                        1};
  CopyTile(tile, copy);
  return copy;
}

// For a factor of bytes.
struct FactorStorage {
  Buffer codes, scales, values;
};

// A factor with K along its rows. Floats of a byte that have no scales are decoded into `storage`.
Activations Factor(const TileRef& given, const TileRef& scales, FactorStorage& storage) {
  if (const auto matrix = AsMatrix(given)) return *matrix;
  const Element element = ElementOf(given);
  const TileRef codes = DenseRows(given, storage.codes);
  const int64_t depth = codes.cols * (IsPair(element) ? 2 : 1);
  if (element == Element::kI8) {
    static constexpr float kScale = 1;
    return ConstQuantizedView{Format::kInt8,    codes.rows, depth, codes.data,
                              codes.row_stride, &kScale,    0};
  }
  if (scales.data != nullptr) {
    const TileRef powers = DenseRows(scales, storage.scales);
    const Format format = IsPair(element)             ? Format::kMxFp4
                          : element == Element::kE4M3 ? Format::kMxFp8
                                                      : Format::kMxFp8E5M2;
    return ConstQuantizedView{format,      codes.rows,       depth, codes.data, codes.row_stride,
                              powers.data, powers.row_stride};
  }
  auto* values = storage.values.Reserve<float>(codes.rows * depth);
  const Code code = element == Element::kE4M3   ? Code::kE4M3
                    : element == Element::kE5M2 ? Code::kE5M2
                                                : Code::kHiFloat8;
  for (int64_t i = 0; i < codes.rows; ++i) {
    Decode(std::span(reinterpret_cast<const uint8_t*>(ElementAt(codes, i, 0)), depth), code,
           std::span(values + i * depth, depth));
  }
  return ConstMatrixView::RowMajor(values, DType::kFp32, codes.rows, depth);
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

class EpilogueSink final : public Sink {
 public:
  EpilogueSink(Epilogue epilogue, void* context) : epilogue_(epilogue), context_(context) {}

  void Store(int64_t row, int64_t col, const ConstMatrixView& sums) override {
    epilogue_(context_, row, col, sums.rows, sums.cols, static_cast<const float*>(sums.data),
              sums.row_stride);
  }

 private:
  Epilogue epilogue_;
  void* context_;
};

// Some columns of a packed weight. The driver starts at a whole panel, so this leaves some out.
class PackedColumns final : public Schedule, public Sink {
 public:
  PackedColumns(const TileRef& packed, int64_t rows, Sink& sink)
      : weight_(Weight::InMemory(
            packed.data + kCacheLine, packed.rows, packed.col_stride,
            static_cast<Format>(reinterpret_cast<const PackedHeader*>(packed.data)->format))),
        first_(packed.row_stride),
        block_(Block{{0, rows},
                     {RoundDown(first_, kMaxPanelCols), first_ % kMaxPanelCols + packed.cols},
                     &weight_}),
        sink_(sink) {}

  std::optional<Block> Next() override { return std::exchange(block_, std::nullopt); }

  void Store(int64_t row, int64_t col, const ConstMatrixView& sums) override {
    const int64_t skipped = std::max<int64_t>(first_ - col, 0);
    if (skipped < sums.cols)
      sink_.Store(row, col + skipped - first_,
                  sums.Slice(0, sums.rows, skipped, sums.cols - skipped));
  }

 private:
  Weight weight_;
  int64_t first_;
  std::optional<Block> block_;
  Sink& sink_;
};

// The second factor, as the driver is to take it for so many rows.
Weight WeightOf(const TileRef& b, const TileRef& scales, int64_t rows) {
  thread_local FactorStorage storage;
  thread_local Buffer panels;
  const auto room = [&](int64_t depth, Format format) {
    return panels.Reserve<std::byte>(Weight::PackedBytes(depth, b.cols, format));
  };
  if (ElementOf(b) == Element::kI8 && b.col_stride == 1) {
    std::byte* memory = room(b.rows, Format::kInt8);
    QuantizedWeight::PackBytes(b.data, b.row_stride, b.rows, b.cols, memory);
    return Weight::InMemory(memory, b.rows, b.cols, Format::kInt8);
  }
  const Activations factor = Factor(Flipped(b), Flipped(scales), storage);
  // The driver would pack a tall product's weight anew for each band of rows.
  if (!factor.quantized() && (rows <= MaxTileRows() || b.rows * b.cols > kMostPacked))
    return Weight(WeightRef(factor.floats().Transposed()));
  std::byte* memory = room(factor.cols(), factor.format());
  Weight::PackInto(factor, factor.format(), memory);
  return Weight::InMemory(memory, factor.cols(), b.cols, factor.format());
}

void Multiply(const TileRef* operands, Sink&& sink) {
  thread_local FactorStorage storage;
  const int64_t rows = operands[0].rows, cols = operands[0].cols;
  if (rows == 0 || cols == 0) return;
  MatrixSource source(Factor(operands[1], operands[3], storage));
  if (ElementOf(operands[2]) == Element::kOther) {
    PackedColumns columns(operands[2], rows, sink);
    return RunGemm(columns, source, columns, nullptr);
  }
  const Weight weight = WeightOf(operands[2], operands[4], rows);
  GridSchedule schedule(rows, weight, {rows, cols});
  RunGemm(schedule, source, sink, nullptr);
}

}  // namespace

void StreamProduct(const TileRef* operands, Epilogue epilogue, void* context) {
  Multiply(operands, EpilogueSink(epilogue, context));
}

void MultiplyTiles(const TileRef* operands, bool accumulate) {
  const TileRef& sums = operands[0];
  if (ElementOf(sums) == Element::kF32)
    return Multiply(operands, TileSink<float>(sums, accumulate));
  std::array<TileRef, 5> part = {sums, operands[1], operands[2]};
  for (int64_t k = 0; k == 0 || k < operands[1].cols; k += kExactDepth) {
    part[1].data = ElementAt(operands[1], 0, k);
    part[2].data = ElementAt(operands[2], k, 0);
    part[1].cols = part[2].rows = std::min(kExactDepth, operands[1].cols - k);
    Multiply(part.data(), TileSink<int32_t>(sums, accumulate || k > 0));
  }
}

}  // namespace tileweave::internal
