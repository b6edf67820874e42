#include "support/fused_checks.h"

#include "support/test_matrix.h"

namespace tileweave::test {
namespace {

int64_t FirstRow(int64_t m, int ranks, int rank) {
  return rank * (m / ranks) + std::min<int64_t>(rank, m % ranks);
}

}  // namespace

int64_t ResultRows(Fused op, int64_t m, const Team& team) {
  if (op == Fused::kAllGather) return team.size() * m;
  if (op == Fused::kAllReduce) return m;
  return FirstRow(m, team.size(), team.rank() + 1) - FirstRow(m, team.size(), team.rank());
}

void CallFused(Fused op, Team& team, const ConstMatrixView& a, const WeightRef& b,
               const MatrixView& out, const MatmulOptions& options) {
  if (op == Fused::kAllGather) return AllGatherMatmul(team, a, b, out, options);
  (op == Fused::kAllReduce ? MatmulAllReduce : MatmulReduceScatter)(team, a, b, out, options);
}

testing::AssertionResult CheckFused(Team& team, Fused op, int64_t m, int64_t k, int64_t n,
                                    uint64_t seed) {
  std::mt19937_64 common(seed);
  std::mt19937_64 own(seed * 100 + team.rank());
  const bool gathers = op == Fused::kAllGather;
  const int spread = static_cast<int>(common() % 2);
  const auto vary = [&](int64_t size, int rank) {
    return rank % 3 == 1 && spread == 1 ? size / 2 : size;
  };
  if (gathers) n = vary(n, team.rank());
  const auto a_of = [&](int rank) {
    return SmallIntegers(m, gathers ? k : vary(k, rank), seed * 1000 + rank);
  };
  const auto b_of = [&](int rank) {
    return SmallIntegers(gathers ? k : vary(k, rank), n, ~(seed * 1000 + rank));
  };

  Dense stacked(gathers ? team.size() * m : 0, k);
  Dense expected(ResultRows(op, m, team), n);
  const int64_t first = op == Fused::kReduceScatter ? FirstRow(m, team.size(), team.rank()) : 0;
  for (int rank = 0; rank < team.size(); ++rank) {
    if (gathers) std::ranges::copy(a_of(rank).values, stacked.values.begin() + rank * m * k);
    if (!gathers) expected.AddProduct(a_of(rank).Rows(first, expected.rows), b_of(rank));
  }
  if (gathers) expected.AddProduct(stacked, b_of(team.rank()));

  const TestMatrix a(a_of(team.rank()), Pick(kFloatTypes, common), Pick(kLayouts, own));
  const TestMatrix b(b_of(team.rank()), Pick(kFloatTypes, own), Pick(kLayouts, own));
  const TestMatrix bias(SmallIntegers(1, n, seed + team.rank()), Pick(kFloatTypes, own),
                        Pick(kLayouts, own));
  const TestMatrix out(expected.rows, n, Pick(kFloatTypes, common), Pick(kLayouts, own));
  const PackedWeight packed(b.view());
  const WeightRef weight = own() % 2 == 0 ? WeightRef(packed) : WeightRef(b.view());
  MatmulOptions options;
  if (common() % 2 == 0) {
    options.bias = bias.view();
    expected.AddToEveryRow(op == Fused::kAllReduce ? SmallIntegers(1, n, seed) : bias.Values());
  }
  testing::AssertionResult result = testing::AssertionSuccess();
  if (gathers && own() % 2 == 0) {
    const TestMatrix gathered(stacked.rows, k, Pick(kFloatTypes, own), Pick(kLayouts, own));
    AllGatherMatmul(team, a.view(), weight, out.view(), options, gathered.view());
    result = gathered.Equals(stacked);
  } else {
    CallFused(op, team, a.view(), weight, out.view(), options);
  }
  if (result) result = out.Equals(expected);
  return result << " (operator " << static_cast<int>(op) << ", " << m << " x " << k << " x " << n
                << ", seed " << seed << ", rank " << team.rank() << " of " << team.size() << ")";
}

}  // namespace tileweave::test
