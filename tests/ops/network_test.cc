#include <malloc.h>

#include <csignal>
#include <set>

#include "ops/fused/cost_model.h"
#include "runtime/access.h"
#include "support/collective_checks.h"
#include "support/fused_checks.h"
#include "support/ranks.h"
#include "support/test_matrix.h"

namespace tileweave::test {
namespace {

using Rounds = FabricTest;

TEST_P(Rounds, EveryPlanGivesTheExactResult) {
  RunRanks(GetParam(), 3, [](Runtime& runtime) {
    Team& team = runtime.world();
    internal::TeamState& state = internal::Access::StateOf(team);
    std::mt19937_64 random(5);
    for (uint64_t seed = 0; seed < 24; ++seed) {
      const auto pick = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
      const int64_t m = pick(150);
      const int64_t n = pick(500);
      const internal::RoundPlan plan = {pick(100), pick(4), pick(4)};
      const auto collective = static_cast<internal::Collective>(seed % 3);
      const bool gathers = seed % 3 == 0;
      for (const int64_t bytes : {2, 4}) {
        const internal::CallShape shape = {
            collective,       3,    state.workspace().hosts.count(), gathers ? 3 * m : m,
            gathers ? 40 : n, bytes};
        state.job().tuning().plans[shape.Key()] = plan;
      }
      ASSERT_TRUE(CheckFused(team, static_cast<Fused>(seed % 3), m, 40, n, seed));
    }
  });
}

TEST_P(Rounds, ANarrowWireRoundsEachPartialSumAndAllRanksAlike) {
  RunRanks(GetParam(), 3, [](Runtime& runtime) {
    Team& team = runtime.world();
    // 257 is no BF16 number: it travels as 256. The two others are, and so is any pair's sum.
    const std::array<float, 3> partials = {257, 256, 2};
    for (const int64_t m : {3, 90}) {
      const auto a = ConstMatrixView{&partials[team.rank()], DType::kFp32, m, 1, 0, 0};
      const std::vector<float> ones(300, 1);
      const auto b = ConstMatrixView::RowMajor(ones.data(), DType::kFp32, 1, 300);
      for (const Fused op : {Fused::kAllReduce, Fused::kReduceScatter}) {
        for (const DType wire : {DType::kFp32, DType::kBf16}) {
          std::vector<float> out(ResultRows(op, m, team) * 300);
          CallFused(op, team, a, b,
                    MatrixView::RowMajor(out.data(), DType::kFp32, std::ssize(out) / 300, 300),
                    {.wire = wire});
          EXPECT_THAT(out, testing::Each(wire == DType::kFp32 ? 515 : 514));
        }
      }
    }
    float x = 1;
    float y = 0;
    const auto view = [](float& value) { return MatrixView::RowMajor(&value, DType::kFp32, 1, 1); };
    const MatmulOptions options = {.wire = team.rank() == 0 ? DType::kBf16 : DType::kFp32};
    EXPECT_TRUE(Raises([&] { MatmulAllReduce(team, view(x), view(x), view(y), options); },
                       ErrorKind::kMismatch, {"wire=bf16", "wire=fp32"}));
  });
}

TEST_P(Rounds, TheLinkChangesNoBit) {
  RunRanks(GetParam(), 7, [](Runtime& runtime) {
    Team& team = runtime.world();
    const TestMatrix a(Normals(90, 9, DType::kFp32, team.rank()), DType::kFp32);
    const TestMatrix b(Normals(9, 300, DType::kFp32, 7 + team.rank()), DType::kFp32);
    const TestMatrix bias(Normals(1, 300, DType::kFp32, 20), DType::kFp32);
    for (const Fused op : {Fused::kAllReduce, Fused::kReduceScatter}) {
      for (const DType wire : {DType::kFp32, DType::kBf16}) {
        std::set<std::vector<float>> results;
        for (const internal::Link link :
             {internal::Link{1e4}, {1e12, 1}, {1e12, 1, 1}, {1e9, 1e-6, 9e-6}}) {
          internal::Access::StateOf(team).job().tuning().link = link;
          std::vector<float> out(ResultRows(op, 90, team) * 300);
          CallFused(op, team, a.view(), b.view(),
                    MatrixView::RowMajor(out.data(), DType::kFp32, std::ssize(out) / 300, 300),
                    {.bias = bias.view(), .wire = wire});
          results.insert(out);
        }
        EXPECT_EQ(results.size(), 1);
      }
    }
  });
}

RUN_ON_EVERY_FABRIC(Rounds);

TEST(CostModel, OverlapLiesBetweenTheLongerPartAndTheSumOfBoth) {
  using enum internal::Collective;
  for (const internal::Collective collective : {kAllGather, kReduceScatter, kAllReduce}) {
    for (const double link : {1e7, 1e8, 1e9}) {
      const internal::CallShape shape = {collective, 2, 2, 1024, 4096, 4};
      const internal::Hardware hardware = {.link_bytes_per_second = link,
                                           .cpu_seconds_per_byte = 0};
      const auto [compute, wire, total] =
          Predict(shape, 4096, ModelPlan(shape, 4096, hardware), hardware);
      EXPECT_DOUBLE_EQ(wire, 1024.0 * 4096 * 4 / (collective == kAllReduce ? 1 : 2) / link);
      EXPECT_GE(total, std::max(compute, wire));
      EXPECT_LT(total, compute + wire);
    }
  }
}

TEST(Failure, ALongSendToARankThatLeavesFails) {
  const auto body = [](Runtime& runtime) {
    const std::vector<float> data(2'000'000);
    runtime.world().rank() == 0 ? Send(runtime.world(), data.data(), data.size(), DType::kFp32, 1)
                                : SleepFor(0.1);
  };
  std::deque<Process> ranks = StartRanks(JobOptions(2), body, Fabric::kTcp);
  EXPECT_TRUE(ranks[0].Raises(ErrorKind::kPeerFailed, {"rank 1 left the job"}));
  EXPECT_TRUE(ranks[1].Succeeds());
}

TEST(Failure, AnExecutorThatThrowsAmidTransfersIsNamedWithItsCause) {
  struct Tiring final : Executor {
    int threads() const override { return 2; }
    void Run(int count, const std::function<void(int)>& task) override {
      if (is_tired && ++runs == 2) throw std::runtime_error("out of breath");
      for (int i = 0; i < count; ++i) task(i);
    }
    bool is_tired = false;
    int runs = 0;
  };
  const auto body = [](Runtime& runtime) {
    Tiring executor;
    executor.is_tired = runtime.world().rank() == 2;
    const TestMatrix a(900, 512, DType::kFp32);
    const TestMatrix b(512, 2048, DType::kFp32);
    const TestMatrix out(900, 2048, DType::kFp32);
    const auto call = [&] {
      MatmulAllReduce(runtime.world(), a.view(), b.view(), out.view(), {.executor = &executor});
    };
    if (executor.is_tired) {
      EXPECT_THROW(call(), std::runtime_error);
    } else {
      EXPECT_TRUE(Raises(call, ErrorKind::kPeerFailed, {"rank 2 failed", "out of breath"}));
    }
  };
  RunRanks(Fabric::kTcpMixed, 3, body);
}

TEST(Failure, CallsThatDisagreeKeepNoMemory) {
  RunRanks(Fabric::kTcp, 2, [](Runtime& runtime) {
    std::vector<float> data(200'000);
    float* const x = runtime.world().rank() == 0 ? data.data() : nullptr;
    const auto allocated = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
    const size_t before = allocated();
    for (int call = 0; call < 100; ++call)
      EXPECT_THROW(Broadcast(runtime.world(), x, data.size(), DType::kFp32, 0), Error);
    EXPECT_LT(allocated(), before + (30 << 20));
  });
}

TEST(Failure, AStalledRankIsNamedByThoseThatNeverHearFromIt) {
  JobOptions job(8);
  job.common.timeout = internal::Seconds(0.5);
  const Shared<std::atomic<int>> raised;
  const auto body = [&](Runtime& runtime) {
    if (runtime.world().rank() == 7) return AwaitCondition([&] { return *raised == 7; });
    EXPECT_TRUE(
        Raises([&] { runtime.world().Barrier(); }, ErrorKind::kTimeout, {"rank 7 is stopped"}));
    ++*raised;
  };
  RunRanks(Fabric::kDelayed, job, body);
}

TEST(Failure, ARankKilledOnAnotherHostIsNamedWithinTwoSeconds) {
  for (const Fabric fabric : {Fabric::kTcp, Fabric::kTcpMixed, Fabric::kUcxMixed}) {
    const Shared<std::atomic<int>> started;
    const auto body = [&](Runtime& runtime) {
      std::vector<float> data(300'000);
      for (++*started;;)
        AllReduce(runtime.world(), data.data(), data.data(), data.size(), DType::kFp32);
    };
    std::deque<Process> ranks = StartRanks(JobOptions(3), body, fabric);
    AwaitCondition([&] { return *started == 3; });
    SleepFor(0.05);
    const Clock::time_point killed = Clock::now();
    ranks[2].Signal(SIGKILL);
    for (const int rank : {0, 1}) {
      EXPECT_TRUE(ranks[rank].Raises(ErrorKind::kPeerFailed, {"rank 2 died"}));
      EXPECT_LT(ranks[rank].error_time() - killed, std::chrono::seconds(2));
    }
  }
}

}  // namespace
}  // namespace tileweave::test
