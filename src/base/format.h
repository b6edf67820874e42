#pragma once

#include <array>
#include <cstddef>
#include <string_view>
#include <utility>
#include <vector>

#include "base/dtype.h"
#include "tileweave/format_traits.h"
#include "tileweave/quantized.h"

namespace tileweave::internal {

inline constexpr size_t kNumFormats = kFormats.size();

constexpr size_t Index(Format format) { return static_cast<size_t>(format); }
constexpr bool IsValid(Format format) { return Index(format) < kNumFormats; }
constexpr bool IsQuantized(Format format) {
  return IsValid(format) && TraitsOf(format).codes != CodeKind::kFloat;
}

// For FP32, BF16 and FP16, which both enumerations begin with.
constexpr Format FormatOf(DType dtype) { return static_cast<Format>(dtype); }
constexpr DType TypeOf(Format format) { return static_cast<DType>(format); }
static_assert(FormatOf(DType::kBf16) == Format::kBf16 && FormatOf(DType::kFp16) == Format::kFp16);

// Of the elements of an MX or FP8 format.
constexpr Code CodeOf(CodeKind kind) {
  if (kind == CodeKind::kE2M1) return Code::kE2M1;
  return kind == CodeKind::kE4M3 ? Code::kE4M3 : Code::kE5M2;
}

constexpr bool IsFp8(CodeKind kind) { return kind == CodeKind::kE4M3 || kind == CodeKind::kE5M2; }

// make<format>() for every format.
template <typename Make>
constexpr auto ForEachFormat(Make make) {
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::array { make.template operator()<static_cast<Format>(kIndex)>()... };
  }(std::make_index_sequence<kNumFormats>());
}

enum class FormatUse {
  kStoredWeight,
  kRoundedWeight,  // One that is made from floating-point values.
  kActivations,
};

bool Serves(Format format, FormatUse use);
std::vector<std::string_view> FormatNames(FormatUse use);

// These throw kInvalidArgument, and call the argument `name`, unless the format serves that use.
void CheckFormat(std::string_view name, Format format, FormatUse use);
Format ParseFormat(std::string_view name, std::string_view text, FormatUse use);

}  // namespace tileweave::internal
