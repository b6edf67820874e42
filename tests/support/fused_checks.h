#pragma once

#include <gtest/gtest.h>

#include <array>
#include <cstdint>

#include "tileweave/tileweave.h"

namespace tileweave::test {

enum class Fused { kAllGather, kReduceScatter, kAllReduce };
inline constexpr std::array kFusedOperators = {Fused::kAllGather, Fused::kReduceScatter,
                                               Fused::kAllReduce};

int64_t ResultRows(Fused op, int64_t m, const Team& team);

void CallFused(Fused op, Team& team, const ConstMatrixView& a, const WeightRef& b,
               const MatrixView& out, const MatmulOptions& options = {});

// Runs an operator on small integers, and expects the exact result. The seed chooses types,
// layouts, packing, bias, and whether the dimension that may differ between ranks does.
testing::AssertionResult CheckFused(Team& team, Fused op, int64_t m, int64_t k, int64_t n,
                                    uint64_t seed);

}  // namespace tileweave::test
