#include "base/format.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/check.h"
#include "base/text.h"

namespace tileweave {
namespace {

constexpr std::array<std::string_view, internal::kNumFormats> kFormatNames = {
    "fp32", "bf16", "fp16", "int8", "mxfp8", "mxfp8_e5m2", "mxfp4"};

}  // namespace

std::string_view Name(Format format) {
  return internal::IsValid(format) ? kFormatNames[static_cast<size_t>(format)] : "no Format";
}

Format internal::ParseFormat(std::string_view name, std::string_view text) {
  const auto* found = std::ranges::find(kFormatNames, text);
  if (found != kFormatNames.end()) return static_cast<Format>(found - kFormatNames.begin());
  Throw(ErrorKind::kInvalidArgument, "{} is '{}'; it must be one of {}", name, Printable(text),
        fmt::format("{}", fmt::join(kFormatNames, ", ")));
}

}  // namespace tileweave
