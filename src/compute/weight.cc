#include "compute/weight.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "base/check.h"
#include "base/matrix_checks.h"
#include "base/parallel.h"
#include "compute/convert.h"

namespace tileweave {
namespace internal {
namespace {

int64_t PanelCols() { return ActiveIsa().gemm->panel_cols; }

int64_t PanelBytesOf(int64_t depth, DType format) {
  return RoundUp(depth, 2) * PanelCols() * Width(format);
}

// Packs one panel of any shape, strides and type, by way of a zero-padded copy.
void PackIrregular(const ConstMatrixView& b, DType format, std::byte* panel) {
  thread_local Buffer staging;
  const auto bytes = static_cast<size_t>(PanelBytesOf(b.rows, format));
  auto* padded = staging.Reserve<std::byte>(bytes);
  std::memset(padded, 0, bytes);
  Convert(b, {padded, format, b.rows, b.cols, PanelCols(), 1});
  ActiveIsa().weight->pack_rows[Index(format)](
      {padded, PanelCols(), RoundUp(b.rows, 2), PanelCols()}, panel);
}

// Packs at most kDepthBlock rows into consecutive panels.
void PackBlock(const ConstMatrixView& b, DType format, std::byte* panels) {
  const WeightKernels& kernels = *ActiveIsa().weight;
  int64_t col = 0;
  if (b.dtype == format && b.rows % 2 == 0 && (b.col_stride == 1 || b.row_stride == 1)) {
    col = RoundDown(b.cols, PanelCols());
    if (b.col_stride == 1) {
      kernels.pack_rows[Index(format)]({b.data, b.row_stride, b.rows, col}, panels);
    } else {
      kernels.pack_cols[Index(format)]({b.data, b.col_stride, b.rows, col}, panels);
    }
  }
  for (; col < b.cols; col += PanelCols()) {
    PackIrregular(b.Slice(0, b.rows, col, std::min(PanelCols(), b.cols - col)), format,
                  panels + col / PanelCols() * PanelBytesOf(b.rows, format));
  }
}

}  // namespace

void CheckPacking(const Activations& transposed, Format format, RowOrder order) {
  CheckInput("b", transposed);
  CheckFormat("format", format,
              transposed.quantized() ? FormatUse::kStoredWeight : FormatUse::kRoundedWeight);
  if (order.empty()) return;
  Require(std::ssize(order) == transposed.cols(), "order has {} entries; b has {} rows",
          order.size(), transposed.cols());
  std::vector<bool> seen(order.size());
  for (const int32_t row : order) {
    Require(row >= 0 && row < transposed.cols() && !seen[row],
            "order holds {}; it must have each of 0 to {} once", row, order.size() - 1);
    seen[row] = true;
  }
}

Weight::Weight(const WeightRef& ref) : view_(ref.view_) {
  if (ref.packed_ == nullptr && ref.weight_ == nullptr) {
    CheckInput("b", view_);
    format_ = FormatOf(view_.dtype);
    return;
  }
  const Weight* source = ref.packed_ != nullptr ? ref.packed_->weight_.get() : ref.weight_;
  Require(source != nullptr, "b is a PackedWeight that was moved from");
  view_ = source->view_;
  format_ = source->format_;
  is_packed_ = true;
  packed_ = source->packed_;
}

size_t Weight::PackedBytes(int64_t depth, int64_t cols, Format format, bool ordered) {
  if (IsQuantized(format)) return QuantizedWeight::Bytes(depth, cols, format, ordered);
  return RoundUp(depth, 2) * RoundUp(cols, PanelCols()) * Width(TypeOf(format));
}

Weight Weight::InMemory(const std::byte* memory, int64_t depth, int64_t cols, Format format) {
  Weight weight;
  weight.view_ = ConstMatrixView::RowMajor(
      nullptr, IsQuantized(format) ? DType::kUint8 : TypeOf(format), depth, cols);
  weight.format_ = format;
  weight.is_packed_ = true;
  weight.packed_ = memory;
  return weight;
}

void Weight::PackInto(const Activations& transposed, Format format, std::byte* memory,
                      RowOrder order, Executor* executor) {
  if (IsQuantized(format))
    return QuantizedWeight::Pack(transposed, format, order, memory, executor);
  const ConstMatrixView b = transposed.floats().Transposed();
  const Weight weight = InMemory(memory, b.rows, b.cols, format);
  const auto pack = [&](Range panels) {
    const int64_t col = panels.begin * PanelCols();
    const int64_t cols = std::min(panels.size * PanelCols(), b.cols - col);
    for (int64_t k = 0; k < b.rows && cols > 0; k += kDepthBlock) {
      PackBlock(b.Slice(k, std::min(kDepthBlock, b.rows - k), col, cols), weight.dtype(),
                memory + (weight.PackedPanel(k, col) - memory));
    }
  };
  constexpr int64_t kGrainRows = 1 << 12;
  const int64_t panels = CeilDiv(b.cols, PanelCols());
  executor == nullptr ? pack({0, panels})
                      : ParallelFor(*executor, panels, kGrainRows / (b.rows + 1), pack);
}

std::shared_ptr<const Weight> Weight::Pack(const Activations& transposed, Format format,
                                           RowOrder order) {
  CheckPacking(transposed, format, order);
  Buffer storage(PackedBytes(transposed.cols(), transposed.rows(), format, !order.empty()));
  PackInto(transposed, format, storage.data(), order);
  Weight weight = InMemory(storage.data(), transposed.cols(), transposed.rows(), format);
  weight.storage_ = std::move(storage);
  return std::make_shared<const Weight>(std::move(weight));
}

std::optional<ConstMatrixView> Weight::unpacked() const {
  return is_packed_ ? std::nullopt : std::optional(view_);
}

int64_t Weight::PanelBytes(int64_t k) const {
  return PanelBytesOf(std::min(kDepthBlock, depth() - k), dtype());
}

const std::byte* Weight::PackedPanel(int64_t k, int64_t col) const {
  return packed_ + k * RoundUp(cols(), PanelCols()) * Width(dtype()) +
         col / PanelCols() * PanelBytes(k);
}

const std::byte* Weight::Panels(int64_t k, Range columns, Buffer& scratch) const {
  if (is_packed_) return PackedPanel(k, columns.begin);
  auto* panels = scratch.Reserve<std::byte>(CeilDiv(columns.size, PanelCols()) * PanelBytes(k));
  const int64_t rows = std::min(kDepthBlock, depth() - k);
  PackBlock(view_.Slice(k, rows, columns.begin, columns.size), dtype(), panels);
  return panels;
}

void Weight::Unpack(const MatrixView& out) const {
  if (IsQuantized(format_)) return quantized().Unpack(0, out.Transposed());
  const int64_t width = PanelCols();
  Buffer scratch;
  for (int64_t k = 0; k < depth(); k += kDepthBlock) {
    const int64_t rows = std::min(kDepthBlock, depth() - k);
    for (int64_t col = 0; col < cols(); col += width) {
      const void* panel = PackedPanel(k, col);
      if (dtype() != DType::kFp32) {
        auto* widened = scratch.Reserve<float>(kDepthBlock * width);
        ActiveIsa().gemm->widen[Index(dtype())](panel, RoundUp(rows, 2), widened);
        panel = widened;
      }
      for (int64_t parity = 0; parity < std::min<int64_t>(rows, 2); ++parity) {
        MatrixView to =
            out.Slice(k + parity, CeilDiv(rows - parity, 2), col, std::min(width, cols() - col));
        to.row_stride *= 2;
        const float* from = static_cast<const float*>(panel) + (1 - parity) * width;
        Convert({from, DType::kFp32, to.rows, to.cols, 2 * width, 1}, to);
      }
    }
  }
}

void Weight::UnpackColumn(int64_t col, const MatrixView& out) const {
  if (IsQuantized(format_)) return quantized().Unpack(col, out);
  const int64_t width = PanelCols();
  const int64_t lane = col % width;
  for (int64_t k = 0; k < depth(); k += kDepthBlock) {
    const int64_t rows = std::min(kDepthBlock, depth() - k);
    for (int64_t parity = 0; parity < std::min<int64_t>(rows, 2); ++parity) {
      const int64_t first =
          dtype() == DType::kBf16 ? 2 * lane + parity : (1 - parity) * width + lane;
      MatrixView to = out.Slice(0, 1, k + parity, CeilDiv(rows - parity, 2));
      to.col_stride *= 2;
      Convert({PackedPanel(k, col) + first * Width(dtype()), dtype(), 1, to.cols, 0, 2 * width},
              to);
    }
  }
}

}  // namespace internal

PackedWeight::PackedWeight(const ConstMatrixView& b, std::optional<WeightFormat> format) {
  internal::CheckInput("b", b);
  weight_ = internal::Weight::Pack(b.Transposed(), format.value_or(internal::FormatOf(b.dtype)));
}

PackedWeight::PackedWeight(const ConstQuantizedView& transposed, std::span<const int32_t> order)
    : weight_(internal::Weight::Pack(transposed, transposed.format, order)) {}

int64_t PackedWeight::rows() const { return internal::Weight(*this).depth(); }
int64_t PackedWeight::cols() const { return internal::Weight(*this).cols(); }
WeightFormat PackedWeight::format() const { return internal::Weight(*this).format(); }
size_t PackedWeight::bytes() const { return weight_ ? weight_->packed_bytes() : 0; }

void PackedWeight::Unpack(const MatrixView& out) const {
  internal::CheckOutput("out", out, rows(), cols());
  weight_->Unpack(out);
}

}  // namespace tileweave
