#include <cmath>
#include <cstring>

#include "runtime/team/team_state.h"
#include "support/collective_checks.h"
#include "support/fused_checks.h"
#include "support/ranks.h"
#include "support/test_matrix.h"

namespace tileweave::test {
namespace {

using Collectives = FabricTest;

void CheckAll(Team& team, std::initializer_list<size_t> counts) {
  uint32_t seed = 0;
  for (const size_t count : counts) {
    for (int collective = 0; collective < kNumCollectives; ++collective) {
      for (int repeat = 0; repeat < 2; ++repeat) {
        ASSERT_EQ(CheckCollective(team, static_cast<Collective>(collective), count, ++seed), "");
      }
    }
  }
}

TEST_P(Collectives, AreExactAroundEverySizeThreshold) {
  for (const int ranks : {1, 2, 3, 4, 8}) {
    RunRanks(GetParam(), ranks, [](Runtime& runtime) {
      CheckAll(runtime.world(), {0, 1, 10, 11, 122, 123, 511, 512, 4095, 4096, 4097, 20011});
    });
  }
}

TEST_P(Collectives, AreExactWhereMessagesAreLent) {
  RunRanks(GetParam(), 3, [](Runtime& runtime) { CheckAll(runtime.world(), {300'007}); });
}

TEST_P(Collectives, StreamThroughTheSmallestHeap) {
  for (const int ranks : {2, 5}) {
    JobOptions job(ranks);
    job.common.heap_bytes = internal::MinHeapBytes(ranks);
    RunRanks(GetParam(), job,
             [](Runtime& runtime) { CheckAll(runtime.world(), {130, 1500, 50'021}); });
  }
}

TEST_P(Collectives, FloatSumsAreInRankOrderWithinHostsAndInATreeAcrossThem) {
  const int per_host = GetParam() == Fabric::kMixed || GetParam() > Fabric::kTcp ? 2 : 1;
  RunRanks(GetParam(), 5, [&](Runtime& runtime) {
    for (const DType dtype : kFloatTypes) {
      for (const int64_t count : {3, 300, 9001}) {
        const auto add = [&](Dense& sum, const Dense& part) {
          for (int64_t i = 0; i < count; ++i)
            sum.at(0, i) = RoundTo(sum.at(0, i) + part.at(0, i), DType::kFp32);
        };
        std::vector<Dense> hosts;
        for (int first = 0; first < 5; first += per_host) {
          Dense& host = hosts.emplace_back(1, count);
          for (int rank = first; rank < std::min(first + per_host, 5); ++rank)
            add(host, Normals(1, count, dtype, rank));
        }
        // Five hosts are added as ((0 + 1) + 2) + (3 + 4), and three from left to right.
        if (hosts.size() == 5 && GetParam() >= Fabric::kDelayed) {
          add(hosts[3], hosts[4]);
          hosts.pop_back();
        }
        Dense expected(1, count);
        for (const Dense& host : hosts) add(expected, host);
        const TestMatrix data(Normals(1, count, dtype, runtime.world().rank()), dtype,
                              Layout::kPadded);
        AllReduce(runtime.world(), data.view().data, data.view().data, count, dtype);
        EXPECT_TRUE(data.Equals(expected));
      }
    }
  });
}

RUN_ON_EVERY_FABRIC(Collectives);

// A small whole number in any type.
std::vector<char> Filled(size_t count, DType dtype, int64_t value) {
  const auto real = static_cast<double>(value);
  alignas(8) std::array<char, 8> element{};
  std::memcpy(element.data(), dtype == DType::kFp64 ? static_cast<const void*>(&real) : &value, 8);
  if (std::ranges::count(kFloatTypes, dtype) == 1) WriteElement(element.data(), dtype, real);
  std::vector<char> bytes(count * SizeOf(dtype));
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = element[i % SizeOf(dtype)];
  return bytes;
}

TEST(Reductions, TakeEveryTypeAndOperation) {
  RunRanks(Fabric::kProcesses, 3, [](Runtime& runtime) {
    Team& team = runtime.world();
    constexpr std::array kInputs = {5, 3, 7};
    constexpr std::array kResults = {15, 5, 105, 3, 7};
    for (int type = 0; type <= static_cast<int>(DType::kUint64); ++type) {
      for (size_t i = 0; i < kResults.size(); ++i) {
        for (const size_t count : {1, 30'001}) {
          const auto dtype = static_cast<DType>(type);
          const auto op = static_cast<ReduceOp>(i);
          const std::vector<char> in = Filled(3 * count, dtype, kInputs[team.rank()]);
          const std::vector<char> expected = Filled(count, dtype, kResults[i]);
          std::array<std::vector<char>, 3> out;
          out.fill(std::vector<char>(expected.size()));
          AllReduce(team, in.data(), out[0].data(), count, dtype, op);
          ReduceScatter(team, in.data(), out[1].data(), count, dtype, op);
          Reduce(team, in.data(), out[2].data(), count, dtype, 1, op);
          EXPECT_TRUE(out[0] == expected && out[1] == expected &&
                      (out[2] == expected) == (team.rank() == 1))
              << Name(dtype) << " " << i;
        }
      }
    }
  });
}

TEST(LargeJobs, MessagesFarLargerThanTheHeap) {
  RunRanks(Fabric::kProcesses, 3, [](Runtime& runtime) { CheckAll(runtime.world(), {2'200'003}); });
}

TEST(LargeJobs, SixtyFiveRanks) {
  RunRanks(Fabric::kProcesses, 65, [](Runtime& runtime) {
    CheckAll(runtime.world(), {1, 700});
    for (const Fused op : kFusedOperators)
      EXPECT_TRUE(CheckFused(runtime.world(), op, 7, 9, 70, 1));
  });
}

}  // namespace
}  // namespace tileweave::test
