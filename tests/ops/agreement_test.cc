// Ranks that disagree, and ranks that pass bad arguments.
#include <atomic>
#include <thread>

#include "runtime/team/team_state.h"
#include "support/collective_checks.h"
#include "support/fused_checks.h"
#include "support/ranks.h"
#include "support/test_matrix.h"

namespace tileweave::test {
namespace {

using Agreement = FabricTest;

void ExpectStillWorks(Team& team) {
  EXPECT_TRUE(team.usable());
  EXPECT_EQ(CheckCollective(team, Collective::kAllReduce, 9000, 1), "");
}

void ExpectMismatch(Team& team, const std::function<void()>& call,
                    const std::vector<std::string>& sides) {
  EXPECT_TRUE(Raises(call, ErrorKind::kMismatch, sides));
  ExpectStillWorks(team);
}

TEST_P(Agreement, CollectivesShowBothSidesAndTheTeamGoesOn) {
  RunRanks(GetParam(), 3, [](Runtime& runtime) {
    Team& team = runtime.world();
    const bool odd = team.rank() == 1;
    std::vector<float> data(300'000, 1);
    float* x = data.data();
    ExpectMismatch(team, [&] { AllReduce(team, x, x, odd ? 300'000 : 4, DType::kFp32); },
                   {"all_reduce #1", "ranks 0 and 2 called all_reduce(count=4, dtype=fp32, op=sum)",
                    "rank 1 called all_reduce(count=300000"});
    EXPECT_EQ(std::ranges::count(data, 1.0F), data.size());
    ExpectMismatch(team, [&] { AllReduce(team, x, x, 8, odd ? DType::kInt32 : DType::kFp32); },
                   {"dtype=int32", "dtype=fp32"});
    ExpectMismatch(
        team,
        [&] { AllReduce(team, x, x, 8, DType::kFp32, odd ? ReduceOp::kMax : ReduceOp::kSum); },
        {"op=max", "op=sum"});
    ExpectMismatch(team, [&] { Broadcast(team, x, 300'000, DType::kFp32, odd ? 1 : 0); },
                   {"root=0", "root=1"});
    ExpectMismatch(
        team, [&] { odd ? team.Barrier() : AllToAll(team, x, x + 150'000, 50'000, DType::kFp32); },
        {"barrier()", "all_to_all(count=50000"});
    std::vector<float> own(300, static_cast<float>(team.rank()));
    ExpectMismatch(
        team,
        [&] { AllToAll(team, own.data(), own.data(), team.rank() == 2 ? 99 : 100, DType::kFp32); },
        {"count=99"});
    EXPECT_EQ(std::ranges::count(own, team.rank()), own.size());
    const std::vector<size_t> sends = {2, 2, 2};
    const std::vector<size_t> expects = {2, 2, odd ? 3U : 2U};
    ExpectMismatch(team, [&] { AllToAllV(team, x, sends, x + 100, expects, DType::kFp32); },
                   {"rank 2 sends 2 elements to rank 1, which expects 3"});
  });
}

// Two calls whose schedules have few messages in common, or none.
TEST_P(Agreement, AnyTwoCallsOfAnyRanksAreFoundToDiffer) {
  RunRanks(GetParam(), 7, [](Runtime& runtime) {
    Team& team = runtime.world();
    std::vector<float> data(2'400'000, 1);
    float* x = data.data();
    float* y = x + 300'000;
    const std::vector<std::function<void()>> calls = {
        [&] { team.Barrier(); },
        [&] { AllReduce(team, x, x, 2, DType::kFp32); },
        [&] { AllReduce(team, x, x, 20'000, DType::kFp32); },
        [&] { AllReduce(team, x, x, 2'000'000, DType::kFp32); },
        [&] { Broadcast(team, y, 9, DType::kFp32, 3); },
        [&] { AllGather(team, x, y, 300'000, DType::kFp32); },
        [&] { AllToAll(team, x, y, 40'000, DType::kFp32); },
        [&] { Gather(team, x, y, 5, DType::kFp32, 6); },
        [&] { team.Split(0, 0); }};
    std::mt19937 common(1);
    for (size_t first = 0; first < calls.size(); ++first) {
      for (size_t second = 0; second < first; ++second) {
        const auto others = common() % 2 == 0 ? 1U << common() % 7 : 1 + common() % 126;
        ExpectMismatch(team, calls[(others >> team.rank() & 1) != 0 ? second : first],
                       {"the ranks disagree"});
      }
    }
    EXPECT_EQ(std::ranges::count(data, 1.0F), data.size());
  });
}

TEST_P(Agreement, FusedOperatorsShowBothSidesAndTheTeamGoesOn) {
  JobOptions job(3);
  job.common.heap_bytes = 8 * internal::MinHeapBytes(3);  // So that they take many rounds.
  RunRanks(GetParam(), job, [](Runtime& runtime) {
    Team& team = runtime.world();
    const bool odd = team.rank() == 2;
    const auto call = [&](Fused op, int64_t m, int64_t k, int64_t n, DType dtype = DType::kFp32) {
      return [=, &team] {
        CallFused(op, team, TestMatrix(m, k, dtype).view(), TestMatrix(k, n, dtype).view(),
                  TestMatrix(ResultRows(op, m, team), n, dtype).view());
      };
    };
    for (const Fused op : kFusedOperators) {
      ExpectMismatch(team, call(op, odd ? 0 : 900, 8, 70), {"M=900", "M=0"});
      ExpectMismatch(team, call(op, 900, 8, 70, odd ? DType::kBf16 : DType::kFp16),
                     {"a=bf16", "a=fp16"});
    }
    ExpectMismatch(team, call(Fused::kAllGather, 5, odd ? 9 : 8, 70), {"K=8", "K=9"});
    ExpectMismatch(team, call(Fused::kReduceScatter, 5, 8, odd ? 7 : 70), {"N=7,", "N=70"});
    ExpectMismatch(team, call(odd ? Fused::kAllReduce : Fused::kAllGather, 500, 8, 70),
                   {"matmul_allreduce(", "allgather_matmul("});
  });
}

TEST_P(Agreement, OneRanksBadArgumentStopsAllAtOnce) {
  RunRanks(GetParam(), 3, [](Runtime& runtime) {
    Team& team = runtime.world();
    const bool odd = team.rank() == 1;
    const auto expect_refusal = [&](const std::function<void()>& call, const std::string& rule) {
      EXPECT_TRUE(odd ? Raises(call, ErrorKind::kInvalidArgument, {rule})
                      : Raises(call, ErrorKind::kPeerFailed, {"rank 1 refused", rule}));
    };
    std::vector<float> data(64);
    float* x = data.data();
    expect_refusal([&] { AllReduce(team, odd ? nullptr : x, x, 8, DType::kFp32); }, "in is null");
    expect_refusal([&] { AllReduce(team, x, x + (odd ? 1 : 0), 8, DType::kFp32); }, "overlaps");
    expect_refusal([&] { Broadcast(team, x, 8, DType::kFp32, odd ? 3 : 0); }, "root is 3");
    expect_refusal([&] { AllGather(team, x, x + 8, odd ? SIZE_MAX : 1, DType::kFp32); },
                   "at most 2^48");
    const std::vector<size_t> counts(odd ? 2 : 3, 1);
    expect_refusal([&] { AllToAllV(team, x, counts, x + 8, counts, DType::kFp32); },
                   "has 2 entries");
    for (const Fused op : kFusedOperators) {
      const TestMatrix a(6, 4, DType::kFp32);
      const TestMatrix b(odd ? 5 : 4, 3, DType::kFp32);
      const TestMatrix out(ResultRows(op, 6, team), 3, DType::kFp32);
      expect_refusal([&] { CallFused(op, team, a.view(), b.view(), out.view()); },
                     "a is [6,4] and b is [5,3]");
    }
    ExpectStillWorks(team);
  });
}

TEST_P(Agreement, AMessageOfTheWrongLengthFailsTheJob) {
  RunRanks(GetParam(), 2, [](Runtime& runtime) {
    Team& team = runtime.world();
    std::vector<float> data(9);
    const auto call = [&] {
      team.rank() == 0 ? Send(team, data.data(), 9, DType::kFp32, 1)
                       : Receive(team, data.data(), 4, DType::kFp32, 0);
      team.Barrier();
    };
    EXPECT_TRUE(
        Raises(call, ErrorKind::kMismatch, {"rank 0 sent count=9", "rank 1 expected count=4"}));
    EXPECT_FALSE(team.usable());
  });
}

RUN_ON_EVERY_FABRIC(Agreement);

TEST(Misuse, TwoThreadsInOneTeamAreToldSo) {
  const Shared<std::atomic<bool>> done;
  RunRanks(Fabric::kProcesses, 2, [&](Runtime& runtime) {
    if (runtime.world().rank() == 1) return AwaitCondition([&] { return done->load(); });
    const auto call = [&] {
      EXPECT_TRUE(Raises([&] { runtime.world().Barrier(); }, ErrorKind::kInvalidArgument,
                         {"another thread"}));
    };
    std::thread other(call);
    call();
    other.join();
    *done = true;
  });
}

}  // namespace
}  // namespace tileweave::test
