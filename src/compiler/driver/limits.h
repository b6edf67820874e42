#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tileweave::pto {

constexpr size_t kMaxSourceBytes = size_t{256} << 20;
// Of brackets of any kind, with aliases expanded.
constexpr size_t kMaxNesting = 256;

struct Excess {
  size_t offset;
  std::string message;
};

// MLIR's parser and printer recurse and allocate without limits, and can crash, so the text is
// looked over first.
std::optional<Excess> FindExcess(std::string_view text);

}  // namespace tileweave::pto
