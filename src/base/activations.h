#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "base/arithmetic.h"
#include "base/format.h"
#include "tileweave/matrix.h"
#include "tileweave/quantized.h"

namespace tileweave::internal {

// The bytes of a row in the form in which it travels. A quantized row's scales follow its codes.
inline int64_t RowBytes(Format format, int64_t cols) {
  if (!IsQuantized(format)) return cols * Width(TypeOf(format));
  return RoundUp(CodeBytes(format, cols), 4) + RoundUp(ScaleBytes(format, cols), 4);
}

// A view of rows that are either floating-point or quantized.
template <typename Void>
class BasicActivations {
 public:
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;

  BasicActivations() = default;

  // NOLINTBEGIN(google-explicit-constructor)
  template <typename Other>
  BasicActivations(const BasicMatrixView<Other>& floats) : values_(floats) {}

  template <typename Other>
  BasicActivations(const BasicQuantizedView<Other>& view)
      : values_{view.codes, DType::kUint8, view.rows, view.cols, view.code_stride, 1},
        quantized_(view.format),
        scales_(static_cast<Byte*>(view.scales)),
        scale_stride_(view.scale_stride) {}

  operator BasicActivations<const void>() const
    requires(!std::is_const_v<Void>)
  {
    return quantized() ? BasicActivations<const void>(codes()) : values_;
  }
  // NOLINTEND(google-explicit-constructor)

  // Rows of RowBytes each, one after another.
  static BasicActivations Dense(Byte* memory, Format format, int64_t rows, int64_t cols) {
    if (!IsQuantized(format))
      return BasicMatrixView<Void>::RowMajor(memory, TypeOf(format), rows, cols);
    const int64_t stride = RowBytes(format, cols);
    Byte* scales = memory != nullptr ? memory + RoundUp(CodeBytes(format, cols), 4) : nullptr;
    return BasicQuantizedView<Void>{format, rows, cols, memory, stride, scales, stride};
  }

  int64_t rows() const { return values_.rows; }
  int64_t cols() const { return values_.cols; }
  bool quantized() const { return quantized_.has_value(); }

  // Only once the view has been checked.
  Format format() const { return quantized_.value_or(FormatOf(values_.dtype)); }
  std::string_view type_name() const {
    return quantized_ ? Name(*quantized_) : Name(values_.dtype);
  }

  const BasicMatrixView<Void>& floats() const { return values_; }
  BasicQuantizedView<Void> codes() const {
    return {format(), rows(), cols(), values_.data, values_.row_stride, scales_, scale_stride_};
  }

  // Of quantized rows: their codes and their scales as matrices of bytes.
  BasicMatrixView<Void> code_bytes() const {
    return values_.Slice(0, rows(), 0, CodeBytes(format(), cols()));
  }
  BasicMatrixView<Void> scale_bytes() const {
    return {scales_, DType::kUint8, rows(), ScaleBytes(format(), cols()), scale_stride_, 1};
  }

  BasicActivations Rows(int64_t first, int64_t count) const {
    BasicActivations part = *this;
    part.values_ = values_.Rows(first, count);
    if (scales_ != nullptr) part.scales_ += first * scale_stride_;
    return part;
  }

  // `first` begins a block, unless a block is a whole row.
  BasicActivations Cols(int64_t first, int64_t count) const {
    BasicActivations part = *this;
    part.values_ =
        values_.Slice(0, rows(), quantized_ ? CodeBytes(*quantized_, first) : first, count);
    if (scales_ != nullptr && TraitsOf(format()).block != 0)
      part.scales_ += ScaleBytes(format(), first);
    return part;
  }

 private:
  BasicMatrixView<Void> values_;
  std::optional<Format> quantized_;
  Byte* scales_ = nullptr;
  int64_t scale_stride_ = 0;
};

using Activations = BasicActivations<const void>;
using MutableActivations = BasicActivations<void>;

inline Activations ViewOf(const FloatOrQuantized& either) {
  return std::visit([](const auto& view) { return Activations(view); }, either);
}

}  // namespace tileweave::internal
