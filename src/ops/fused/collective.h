#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace tileweave::internal {

// The fused operators, by the collective that each joins with a matmul.
enum class Collective : uint8_t {
  kAllGather,
  kReduceScatter,
  kAllReduce,
  kAllToAllOfA,
  kAllToAllOfProduct
};

inline constexpr std::array<std::string_view, 5> kFusedNames = {
    "allgather_matmul", "matmul_reduce_scatter", "matmul_allreduce", "alltoall_matmul",
    "matmul_alltoall"};

constexpr std::string_view FusedName(Collective collective) {
  return kFusedNames[static_cast<size_t>(collective)];
}

}  // namespace tileweave::internal
