#include "bridge/packed.h"

#include <cstring>
#include <numeric>

#include "base/check.h"
#include "base/matrix_checks.h"
#include "compute/packed_header.h"
#include "compute/weight.h"

namespace tileweave::bridge {
namespace {

using internal::kCacheLine;
using internal::PackedHeader;
using internal::Require;
using internal::Weight;

Weight Interpret(std::span<const std::byte> bytes, int64_t rows, int64_t cols) {
  if (cols == 0) return Weight::InMemory(nullptr, rows, 0, Format::kFp32);
  const PackedHeader own;
  PackedHeader header = {.magic = 0};
  if (bytes.size() >= kCacheLine) std::memcpy(&header, bytes.data(), sizeof(header));
  Require(header.magic == own.magic, "b is uint8, but did not come from pack_weight");
  Require(header.version == own.version && header.panel_cols == own.panel_cols,
          "b was packed for another CPU or release; pack it again here");
  Require(header.rows == rows, "a has {} columns and b is [{},{}]; a's columns must be b's rows",
          rows, header.rows, header.cols);
  const auto format = static_cast<Format>(header.format);
  Require(header.cols == cols && internal::IsValid(format) &&
              bytes.size() >=
                  kCacheLine + Weight::PackedBytes(rows, cols, format, header.ordered != 0) &&
              reinterpret_cast<uintptr_t>(bytes.data()) % kCacheLine == 0,
          "b is a packed weight that has been cut or shifted; slice a weight before packing it");
  return Weight::InMemory(bytes.data() + kCacheLine, rows, cols, format);
}

}  // namespace

Format ParseWeightFormat(std::string_view name, std::string_view text) {
  const std::optional<Format> known = FormatNamed(text);
  if (known && TraitsOf(*known).for_weights) return *known;
  return internal::ParseFormat(name, text, internal::FormatUse::kRoundedWeight);
}

Format ParseActivationFormat(std::string_view name, std::string_view text) {
  return internal::ParseFormat(name, text, internal::FormatUse::kActivations);
}

size_t PackedSize(int64_t rows, int64_t cols, Format format, bool stacked, bool ordered) {
  if (cols == 0) return 0;
  return internal::RoundUp(kCacheLine + Weight::PackedBytes(rows, cols, format, ordered),
                           std::lcm(cols, stacked ? kCacheLine : 1));
}

std::shared_ptr<std::byte> AllocatePacked(size_t bytes) {
  const auto storage = std::make_shared<internal::Buffer>(bytes);
  return {storage, storage->data()};
}

void Pack(const FloatOrQuantized& transposed, Format format, std::span<const int32_t> order,
          std::span<std::byte> bytes, Executor* executor) {
  const internal::Activations b = internal::ViewOf(transposed);
  internal::CheckPacking(b, format, order);
  if (b.rows() == 0) return;
  const size_t used = kCacheLine + Weight::PackedBytes(b.cols(), b.rows(), format, !order.empty());
  const PackedHeader header = {.rows = b.cols(),
                               .cols = b.rows(),
                               .format = static_cast<uint32_t>(format),
                               .ordered = !order.empty()};
  std::memset(bytes.data(), 0, kCacheLine);
  std::memcpy(bytes.data(), &header, sizeof(header));
  Weight::PackInto(b, format, bytes.data() + kCacheLine, order, executor);
  std::memset(bytes.data() + used, 0, bytes.size() - used);
}

PackedView::PackedView(std::span<const std::byte> bytes, int64_t rows, int64_t cols)
    : weight_(std::make_unique<const Weight>(Interpret(bytes, rows, cols))) {}

PackedView::~PackedView() = default;

WeightRef PackedView::ref() const { return weight_->Ref(); }

void PackedView::Unpack(const MatrixView& out) const {
  internal::CheckOutput("out", out, weight_->depth(), weight_->cols());
  weight_->Unpack(out);
}

void PackedView::Unpack(const QuantizedView& transposed) const {
  internal::CheckOutput("out", transposed, weight_->cols(), weight_->depth());
  if (transposed.rows == 0) return;
  Require(transposed.format == weight_->format(), "the weight is {}, not {}",
          Name(weight_->format()), Name(transposed.format));
  weight_->quantized().Unpack(0, transposed);
}

std::span<const int32_t> PackedView::order() const { return weight_->order(); }

void PackedView::GatherColumns(std::span<const int64_t> cols, const MatrixView& out) const {
  internal::CheckOutput("out", out, std::ssize(cols), weight_->depth());
  for (int64_t i = 0; i < out.rows; ++i) {
    Require(cols[i] >= 0 && cols[i] < weight_->cols(), "an index is {}; the weight has {} columns",
            cols[i], weight_->cols());
    weight_->UnpackColumn(cols[i], out.Rows(i, 1));
  }
}

}  // namespace tileweave::bridge
