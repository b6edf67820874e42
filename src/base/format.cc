#include "base/format.h"

#include <fmt/format.h>

#include "base/check.h"
#include "base/text.h"

namespace tileweave {

std::string_view Name(Format format) {
  return internal::IsValid(format) ? TraitsOf(format).name : "no Format";
}

namespace internal {
namespace {

[[noreturn]] void RefuseFormat(std::string_view name, std::string_view text, FormatUse use) {
  const std::optional<Format> known = FormatNamed(text);
  const bool is_loaded = use == FormatUse::kRoundedWeight && known && TraitsOf(*known).for_weights;
  Throw(ErrorKind::kInvalidArgument, "{} is '{}'{}; it must be one of {}", name, Printable(text),
        is_loaded ? ", which is read but never made" : "",
        fmt::format("{}", fmt::join(FormatNames(use), ", ")));
}

}  // namespace

bool Serves(Format format, FormatUse use) {
  if (!IsValid(format)) return false;
  const FormatTraits& traits = TraitsOf(format);
  if (use == FormatUse::kActivations) return traits.for_activations;
  return traits.for_weights &&
         (use == FormatUse::kStoredWeight || traits.rounding != Rounding::kNone);
}

std::vector<std::string_view> FormatNames(FormatUse use) {
  std::vector<std::string_view> names;
  for (size_t i = 0; i < kNumFormats; ++i) {
    if (Serves(static_cast<Format>(i), use)) names.push_back(kFormats[i].name);
  }
  return names;
}

void CheckFormat(std::string_view name, Format format, FormatUse use) {
  if (!Serves(format, use)) RefuseFormat(name, Name(format), use);
}

Format ParseFormat(std::string_view name, std::string_view text, FormatUse use) {
  const std::optional<Format> format = FormatNamed(text);
  if (!format || !Serves(*format, use)) RefuseFormat(name, text, use);
  return *format;
}

}  // namespace internal
}  // namespace tileweave
