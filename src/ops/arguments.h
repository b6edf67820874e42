#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "runtime/team/call.h"
#include "tileweave/dtype.h"

// Checks on the arguments of collectives. Each throws kInvalidArgument.
namespace tileweave::internal {

struct Memory {
  const std::byte* data = nullptr;
  size_t bytes = 0;
};

// `parts` × `count` aligned elements at `data`.
Memory CheckBuffer(std::string_view name, const void* data, size_t count, DType dtype,
                   size_t parts = 1);

void CheckApart(Memory in, Memory out);

// As CheckApart, but the smaller of the two may be part number `part` of the larger.
void CheckApartOrInPlace(Memory in, Memory out, int part);

inline Term CountTerm(size_t count) { return {"count", static_cast<int64_t>(count)}; }

inline Term TypeTerm(DType dtype, std::string_view name = "dtype") {
  return {name, static_cast<int64_t>(dtype), Name(dtype)};
}

}  // namespace tileweave::internal
