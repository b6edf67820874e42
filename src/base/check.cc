#include "base/check.h"

#include <cerrno>
#include <cstdio>
#include <string>
#include <system_error>

namespace tileweave::internal {

void ThrowFormatted(ErrorKind kind, fmt::string_view format, fmt::format_args args) {
  throw Error(kind, fmt::vformat(format, args));
}

void ThrowErrno(std::string_view what) {
  const std::string reason = std::generic_category().message(errno);
  Throw(ErrorKind::kSystem, "{}: {}", what, reason);
}

void Warn(std::string_view message) {
  std::fputs(fmt::format("tileweave: warning: {}\n", message).c_str(), stderr);
}

}  // namespace tileweave::internal
