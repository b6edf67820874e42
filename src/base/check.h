#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

#include "tileweave/error.h"

namespace tileweave::internal {

[[noreturn]] void ThrowFormatted(ErrorKind kind, fmt::string_view format, fmt::format_args args);

template <typename... Args>
[[noreturn]] void Throw(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  ThrowFormatted(kind, format, fmt::make_format_args(args...));
}

// Rejects a caller's argument. The message names the argument, its value and the rule.
template <typename... Args>
void Require(bool ok, fmt::format_string<Args...> format, Args&&... args) {
  if (!ok) [[unlikely]] {
    ThrowFormatted(ErrorKind::kInvalidArgument, format, fmt::make_format_args(args...));
  }
}

// Throws kSystem: "<what>: <text for errno>".
[[noreturn]] void ThrowErrno(std::string_view what);

// Prints one line on stderr.
void Warn(std::string_view message);

}  // namespace tileweave::internal
