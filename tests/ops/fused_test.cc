#include <sys/resource.h>

#include <set>

#include "base/hash.h"
#include "compute/kernels/kernels.h"
#include "ops/fused/fused_call.h"
#include "runtime/team/team_state.h"
#include "support/fused_checks.h"
#include "support/ranks.h"
#include "support/test_matrix.h"

namespace tileweave::test {
namespace {

using FusedOperators = FabricTest;
using Shape = std::array<int64_t, 3>;

void CheckShapes(Fabric fabric, const JobOptions& job, const std::vector<Shape>& shapes) {
  RunRanks(fabric, job, [&](Runtime& runtime) {
    uint64_t seed = runtime.world().size();
    for (const auto [m, k, n] : shapes) {
      for (const Fused op : kFusedOperators)
        ASSERT_TRUE(CheckFused(runtime.world(), op, m, k, n, ++seed));
    }
  });
}

TEST_P(FusedOperators, AreExactOnEmptyPrimeAndEdgeShapes) {
  std::vector<Shape> shapes;
  for (const int64_t m : {0, 1, 2, 5, 7, 13}) {
    for (const int64_t k : {0, 1, 31}) {
      for (const int64_t n : {0, 1, 63, 65}) shapes.push_back({m, k, n});
    }
  }
  for (const int64_t off : {-1, 0, 1}) {
    shapes.push_back({6 + off, internal::kDepthBlock + off, 64 + off});
    shapes.push_back({256 + off, 3, 17});
    shapes.push_back({internal::kMaxRoundRows + off, 2, 5});
    shapes.push_back({2, 3, 8192 + off});
  }
  shapes.push_back({2111, 3, 11});
  for (const int ranks : {1, 2, 3, 4, 8}) CheckShapes(GetParam(), JobOptions(ranks), shapes);
}

TEST_P(FusedOperators, StreamThroughSmallHeaps) {
  for (const int ranks : {2, 3}) {
    for (const size_t factor : {1, 8}) {
      JobOptions job(ranks);
      job.common.heap_bytes = factor * internal::MinHeapBytes(ranks);
      CheckShapes(GetParam(), job,
                  {{101, 13, 517}, {70, 1500, 9}, {1, 9000, 3}, {700, 7, 70}, {1, 2, 9001}});
    }
  }
}

TEST_P(FusedOperators, RunOnSeveralThreadsPerRank) {
  JobOptions job(3);
  job.common.threads = 3;
  job.common.heap_bytes = 16 << 20;
  CheckShapes(GetParam(), job, {{1, 300, 700}, {290, 240, 75}, {420, 9, 500}});
}

TEST_P(FusedOperators, GiveOneResultIn200RunsWithDelays) {
  JobOptions job(3);
  job.common.heap_bytes = 8 * internal::MinHeapBytes(3);
  RunRanks(GetParam(), job, [](Runtime& runtime) {
    Team& team = runtime.world();
    std::mt19937_64 random(team.rank());
    const TestMatrix a(Normals(50, 19, DType::kFp32, team.rank()), DType::kFp32);
    const TestMatrix b(Normals(19, 150, DType::kFp32, 10 + team.rank()), DType::kFp32);
    for (const Fused op : kFusedOperators) {
      std::set<uint64_t> hashes;
      for (int run = 0; run < 200; ++run) {
        if (random() % 8 == 0) SleepFor(1e-6 * static_cast<double>(random() % 1000));
        const TestMatrix out(ResultRows(op, 50, team), 150, DType::kFp32);
        CallFused(op, team, a.view(), b.view(), out.view());
        hashes.insert(internal::Hash(
            {static_cast<char*>(out.view().data), static_cast<size_t>(out.view().rows * 600)}));
      }
      ASSERT_EQ(hashes.size(), 1);
      uint64_t first = *hashes.begin();
      Broadcast(team, &first, 1, DType::kUint64, 0);
      EXPECT_TRUE(op != Fused::kAllReduce || hashes.contains(first));
    }
  });
}

RUN_ON_EVERY_FABRIC(FusedOperators);

TEST(FusedNumbers, PartialSumsStayFp32UntilTheEnd) {
  RunRanks(Fabric::kProcesses, 3, [](Runtime& runtime) {
    Team& team = runtime.world();
    for (const DType dtype : kFloatTypes) {
      Dense expected(70, 101);
      for (int rank = 0; rank < 3; ++rank)
        expected.AddProduct(Normals(70, 777, dtype, rank), Normals(777, 101, dtype, 9 + rank));
      const TestMatrix a(Normals(70, 777, dtype, team.rank()), dtype);
      const PackedWeight b(TestMatrix(Normals(777, 101, dtype, 9 + team.rank()), dtype).view());
      const TestMatrix whole(70, 101, dtype);
      MatmulAllReduce(team, a.view(), b, whole.view());
      EXPECT_TRUE(whole.IsNear(expected, int64_t{3} * 777));
      const RowShard shard = ShardOfRows(70, 3, team.rank());
      const TestMatrix part(shard.count, 101, dtype);
      MatmulReduceScatter(team, a.view(), b, part.view());
      EXPECT_TRUE(part.Equals(whole.Values().Rows(shard.first, shard.count)));
    }
  });
}

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)  // They hold on to memory.
int64_t PeakKibibytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

TEST(FusedMemory, DoesNotGrowWithTheRows) {
  RunRanks(Fabric::kProcesses, 2, [](Runtime& runtime) {
    constexpr int64_t kRows = 1 << 16;
    Team& team = runtime.world();
    const TestMatrix a(kRows, 256, DType::kFp32);
    const TestMatrix b(256, 128, DType::kFp32);
    const TestMatrix out(2 * kRows, 128, DType::kFp32);
    const auto run = [&](int64_t m) {
      for (const Fused op : kFusedOperators)
        CallFused(op, team, a.view().Rows(0, m), b.view(),
                  out.view().Rows(0, ResultRows(op, m, team)));
      return PeakKibibytes();
    };
    const int64_t small = run(kRows / 16);
    EXPECT_LT(run(kRows) - small, 1024);  // A gathered copy would be 131,072.
  });
}

TEST(FusedMemory, AnUnpackedWeightIsNotCopied) {
  RunRanks(Fabric::kProcesses, 2, [](Runtime& runtime) {
    const TestMatrix a(1, 4096, DType::kFp32);
    const TestMatrix b(4096, 4096, DType::kFp32);
    const TestMatrix out(1, 4096, DType::kFp32);
    const int64_t before = PeakKibibytes();
    MatmulAllReduce(runtime.world(), a.view(), b.view(), out.view());
    MatmulAllReduce(runtime.world(), a.view(), b.view().Transposed(), out.view());
    EXPECT_LT(PeakKibibytes() - before, 2048);  // The weight is 65,536.
  });
}
#endif

}  // namespace
}  // namespace tileweave::test
