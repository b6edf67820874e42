#include "base/dtype.h"

#include <array>

namespace tileweave {
namespace {

struct Traits {
  std::string_view name;
  size_t bytes;
};

constexpr std::array<Traits, internal::kNumDTypes> kTraits = {{
    {"fp32", 4},
    {"bf16", 2},
    {"fp16", 2},
    {"fp64", 8},
    {"int8", 1},
    {"uint8", 1},
    {"int16", 2},
    {"uint16", 2},
    {"int32", 4},
    {"uint32", 4},
    {"int64", 8},
    {"uint64", 8},
}};

Traits TraitsOf(DType dtype) {
  return internal::IsValid(dtype) ? kTraits[internal::Index(dtype)] : Traits{"invalid", 1};
}

}  // namespace

size_t SizeOf(DType dtype) { return TraitsOf(dtype).bytes; }

std::string_view Name(DType dtype) { return TraitsOf(dtype).name; }

}  // namespace tileweave
