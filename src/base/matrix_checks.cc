#include "base/matrix_checks.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <string>

#include "base/check.h"
#include "base/dtype.h"

namespace tileweave::internal {
namespace {

// No machine addresses more, and products of checked values stay far from overflow.
constexpr double kMaxElements = 0x1p48;

struct Extent {
  int64_t begin;
  int64_t end;
};

Extent ExtentOf(const ConstMatrixView& view) {
  const int64_t width = Width(view.dtype);
  const int64_t down = (view.rows - 1) * view.row_stride * width;
  const int64_t across = (view.cols - 1) * view.col_stride * width;
  const auto origin = reinterpret_cast<int64_t>(view.data);
  return {origin + std::min<int64_t>(down, 0) + std::min<int64_t>(across, 0),
          origin + std::max<int64_t>(down, 0) + std::max<int64_t>(across, 0) + width};
}

// True if both views step by the same number of bytes per row and use different parts of it.
bool AreSideBySide(const ConstMatrixView& x, const ConstMatrixView& y) {
  if (x.rows == 1 && y.rows == 1) return false;
  const ConstMatrixView& tall = x.rows > 1 ? x : y;
  const ConstMatrixView& other = x.rows > 1 ? y : x;
  const int64_t pitch = std::abs(tall.row_stride) * Width(tall.dtype);
  if (pitch == 0) return false;
  if (other.rows > 1 && std::abs(other.row_stride) * Width(other.dtype) != pitch) return false;
  const Extent first = ExtentOf(x.Rows(0, 1));
  const Extent second = ExtentOf(y.Rows(0, 1));
  const int64_t gap = ((second.begin - first.begin) % pitch + pitch) % pitch;
  return gap >= first.end - first.begin && gap + (second.end - second.begin) <= pitch;
}

bool OverlapsItself(const ConstMatrixView& view) {
  if (view.empty()) return false;
  if ((view.rows > 1 && view.row_stride == 0) || (view.cols > 1 && view.col_stride == 0)) {
    return true;
  }
  if (view.rows == 1 || view.cols == 1) return false;
  // The nearest two elements that coincide are this many rows and columns apart.
  const int64_t divisor = std::gcd(view.row_stride, view.col_stride);
  return std::abs(view.col_stride) / divisor < view.rows &&
         std::abs(view.row_stride) / divisor < view.cols;
}

void CheckAddressable(std::string_view name, const ConstMatrixView& view) {
  Require(view.rows >= 0 && view.cols >= 0, "{} is [{},{}]; sizes must not be negative", name,
          view.rows, view.cols);
  const auto rows = static_cast<double>(view.rows);
  const auto cols = static_cast<double>(view.cols);
  const double span = rows * std::abs(static_cast<double>(view.row_stride)) +
                      cols * std::abs(static_cast<double>(view.col_stride));
  Require(std::max({rows, cols, rows * cols, span}) <= kMaxElements,
          "{} is [{},{}] with strides ({},{}); it must span at most 2^48 elements", name, view.rows,
          view.cols, view.row_stride, view.col_stride);
  if (view.empty()) return;
  Require(view.data != nullptr, "{} is [{},{}] but its data is null", name, view.rows, view.cols);
  Require(reinterpret_cast<uintptr_t>(view.data) % SizeOf(view.dtype) == 0,
          "{} is at {}; {} data must be aligned to {} bytes", name, view.data, Name(view.dtype),
          SizeOf(view.dtype));
}

void CheckWritable(std::string_view name, const ConstMatrixView& view) {
  Require(!OverlapsItself(view),
          "{} is [{},{}] with strides ({},{}); its elements must not share memory", name, view.rows,
          view.cols, view.row_stride, view.col_stride);
}

bool AreDisjoint(const ConstMatrixView& view, const ConstMatrixView& other) {
  if (view.empty() || other.empty()) return true;
  const Extent x = ExtentOf(view);
  const Extent y = ExtentOf(other);
  return x.end <= y.begin || y.end <= x.begin || AreSideBySide(view, other) ||
         AreSideBySide(view.Transposed(), other.Transposed());
}

}  // namespace

void CheckInput(std::string_view name, const Activations& view) {
  if (!view.quantized()) {
    Require(IsMatmulType(view.floats().dtype), "{} is {}; it must be fp32, bf16 or fp16", name,
            view.type_name());
    return CheckAddressable(name, view.floats());
  }
  Require(IsQuantized(view.format()), "{} is {}, which is no quantized format", name,
          view.type_name());
  CheckAddressable(name, view.floats());
  CheckAddressable(std::string(name) + ".scales", view.scale_bytes());
}

void CheckOutput(std::string_view name, const Activations& view, int64_t rows, int64_t cols) {
  CheckInput(name, view);
  Require(view.rows() == rows && view.cols() == cols, "{} is [{},{}]; it must be [{},{}]", name,
          view.rows(), view.cols(), rows, cols);
  if (!view.quantized()) return CheckWritable(name, view.floats());
  CheckWritable(name, view.code_bytes());
  CheckWritable(std::string(name) + ".scales", view.scale_bytes());
  CheckDisjoint(name, view.code_bytes(), "its scales", view.scale_bytes());
}

void CheckDisjoint(std::string_view name, const ConstMatrixView& view, std::string_view other_name,
                   const Activations& other) {
  Require(other.quantized()
              ? AreDisjoint(view, other.code_bytes()) && AreDisjoint(view, other.scale_bytes())
              : AreDisjoint(view, other.floats()),
          "{} overlaps {}; they must use separate memory", name, other_name);
}

}  // namespace tileweave::internal
