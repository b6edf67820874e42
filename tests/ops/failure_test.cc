// Ranks that die, stop, leave or are interrupted.
#include <sys/syscall.h>

#include <atomic>
#include <csignal>

#include "runtime/access.h"
#include "support/collective_checks.h"
#include "support/fused_checks.h"
#include "support/ranks.h"
#include "support/seccomp.h"
#include "support/test_matrix.h"

namespace tileweave::test {
namespace {

void SumOnce(Team& team) { EXPECT_EQ(CheckCollective(team, Collective::kAllReduce, 5, 0), ""); }

TEST(Failure, AKilledRankIsNamedWithinTwoSecondsAndTheJobRestarts) {
  JobOptions job(3);
  job.common.rendezvous = FreeTcpUrl();
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 20; ++trial) {
    const Shared<std::atomic<int>> running;
    std::deque<Process> ranks = StartRanks(job, [&](Runtime& runtime) {
      SumOnce(runtime.world());
      ++*running;
      for (uint32_t seed = 0;; ++seed) {
        if (trial % 14 >= kNumCollectives) {
          ASSERT_TRUE(CheckFused(runtime.world(), kFusedOperators[trial % 3], 40, 30, 70, seed));
        } else {
          ASSERT_EQ(
              CheckCollective(runtime.world(), static_cast<Collective>(trial % 14), 30'000, seed),
              "");
        }
      }
    });
    AwaitCondition([&] { return *running == 3; });
    SleepFor(1e-3 * static_cast<double>(random() % 20));
    const int victim = trial % 3;
    const Clock::time_point death = Clock::now();
    ranks[victim].Signal(SIGKILL);
    for (const int survivor : {(victim + 1) % 3, (victim + 2) % 3}) {
      EXPECT_TRUE(ranks[survivor].Raises(ErrorKind::kPeerFailed,
                                         {"rank " + std::to_string(victim) + " died"}));
      EXPECT_LT(ranks[survivor].error_time() - death, std::chrono::seconds(2));
    }
  }
}

TEST(Failure, DeathIsNoticedWithoutPidfd) {
  EXPECT_TRUE(Process([] {
                RefuseSystemCalls({SYS_pidfd_open}, ENOSYS);
                std::deque<Process> ranks = StartRanks(JobOptions(2), [](Runtime& runtime) {
                  if (runtime.world().rank() == 1) raise(SIGKILL);
                  runtime.world().Barrier();
                });
                EXPECT_TRUE(ranks[0].Raises(ErrorKind::kPeerFailed, {"rank 1 died"}));
              }).Succeeds());
}

TEST(Failure, AForkedChildNeitherSpeaksForARankNorHidesItsDeath) {
  const Shared<std::atomic<bool>> summed, done;
  std::deque<Process> ranks = StartRanks(JobOptions(2), [&](Runtime& runtime) {
    Team& team = runtime.world();
    EXPECT_TRUE(Process([&] {
                  EXPECT_TRUE(
                      Raises([&] { team.Barrier(); }, ErrorKind::kInvalidArgument, {"forked"}));
                  runtime.~Runtime();
                }).Succeeds());
    SleepFor(0.1 * team.rank());
    SumOnce(team);
    if (team.rank() == 0) {
      *summed = true;
      return team.Barrier();
    }
    AwaitCondition([&] { return summed->load(); });
    if (fork() != 0) raise(SIGKILL);
    AwaitCondition([&] { return done->load(); });
    _exit(0);
  });
  EXPECT_TRUE(ranks[0].Raises(ErrorKind::kPeerFailed, {"barrier #2: rank 1 died"}));
  *done = true;
}

TEST(Failure, ADeathBeforeACallIsReportedWithTheCallsNumber) {
  const Shared<std::atomic<int>> summed;
  const Shared<std::atomic<bool>> dead;
  std::deque<Process> ranks = StartRanks(JobOptions(2), [&](Runtime& runtime) {
    SumOnce(runtime.world());
    ++*summed;
    AwaitCondition([&] { return dead->load(); });
    runtime.world().Barrier();
  });
  AwaitCondition([&] { return *summed == 2; });
  ranks[1].Signal(SIGKILL);
  SleepFor(0.2);  // Longer than between two looks at the ranks.
  *dead = true;
  EXPECT_TRUE(ranks[0].Raises(ErrorKind::kPeerFailed, {"barrier #2: rank 1 died"}));
}

TEST(Failure, AStoppedOrIdleRankIsNamedAtTheDeadline) {
  JobOptions job(3);
  job.common.timeout = std::chrono::seconds(1);
  for (const bool stopped : {true, false}) {
    const Clock::time_point start = Clock::now();
    std::deque<Process> ranks = StartRanks(job, [&](Runtime& runtime) {
      SumOnce(runtime.world());
      SumOnce(runtime.world());
      if (runtime.world().rank() == 1) stopped ? raise(SIGSTOP) : pause();
      CheckFused(runtime.world(), Fused::kAllReduce, 3, 4, 5, 1);
    });
    for (const int rank : {0, 2}) {
      EXPECT_TRUE(
          ranks[rank].Raises(ErrorKind::kTimeout,
                             {"matmul_allreduce #3: ", "timed out after 1 s waiting for rank 1;"}));
    }
    EXPECT_GE(SecondsSince(start), 1);
  }
}

TEST(Failure, ATimeoutNamesTheRankAtTheEndOfTheChain) {
  JobOptions job(4);
  job.common.timeout = std::chrono::seconds(1);
  std::deque<Process> ranks = StartRanks(job, [](Runtime& runtime) {
    const int rank = runtime.world().rank();
    if (rank == 3) raise(SIGSTOP);
    SleepFor(0.1 * rank);
    Receive(runtime.world(), nullptr, 0, DType::kFp32, rank + 1);
  });
  for (const int rank : {0, 1, 2}) {
    EXPECT_TRUE(ranks[rank].Raises(ErrorKind::kTimeout, {"rank 3 is stopped"}));
  }
}

TEST(Failure, ADeadlockShowsBothCalls) {
  JobOptions job(2);
  job.common.timeout = std::chrono::seconds(1);
  const auto body = [](Runtime& runtime) {
    const Team& team = runtime.world();
    team.rank() == 0 ? team.Barrier() : Receive(team, nullptr, 0, DType::kFp32, 0);
  };
  for (Process& rank : StartRanks(job, body)) {
    EXPECT_TRUE(rank.Raises(ErrorKind::kTimeout, {"deadlock", "barrier #1", "receive #1"}));
  }
}

TEST(Failure, RanksThatNeverWaitStillNoticeADeath) {
  std::deque<Process> ranks = StartRanks(JobOptions(3), [](Runtime& runtime) {
    const int rank = runtime.world().rank();
    const Signals signals(runtime.world(), 1);
    const Team alone = runtime.world().Split(rank).value_or(runtime.world());
    if (rank == 2) raise(SIGKILL);
    for (const Clock::time_point start = Clock::now(); SecondsSince(start) < 2;) {
      rank == 0 ? alone.Barrier() : static_cast<void>(signals.FetchAdd(2, 0));
    }
  });
  for (const int rank : {0, 1})
    EXPECT_TRUE(ranks[rank].Raises(ErrorKind::kPeerFailed, {"rank 2 died"}));
}

TEST(Failure, ASuspendedJobCarriesOn) {
  JobOptions job(2);
  job.common.timeout = std::chrono::seconds(2);
  const Shared<std::atomic<int>> ready;
  std::deque<Process> ranks = StartRanks(job, [&](Runtime& runtime) {
    ++*ready;
    if (runtime.world().rank() == 1) AwaitCondition([&] { return *ready == 3; });
    SumOnce(runtime.world());
  });
  AwaitCondition([&] { return *ready == 2; });
  SleepFor(0.05);
  ranks[0].Signal(SIGSTOP);
  SleepFor(2.2);
  ranks[0].Signal(SIGCONT);
  SleepFor(0.1);
  *ready = 3;
  for (Process& rank : ranks) EXPECT_TRUE(rank.Succeeds());
}

// The sender gives up and reuses its buffer while the receiver is away.
TEST(Failure, ALateReceiverGetsAnErrorAndNeverWrongData) {
  JobOptions job(2);
  job.common.timeout = std::chrono::seconds(1);
  const Shared<std::atomic<int>> stage;
  RunRanks(Fabric::kProcesses, job, [&](Runtime& runtime) {
    std::vector<int> data(1 << 20, 1);
    if (runtime.world().rank() == 0) {
      EXPECT_TRUE(Raises([&] { Send(runtime.world(), data.data(), data.size(), DType::kInt32, 1); },
                         ErrorKind::kTimeout, {"send #1", "rank 1"}));
      std::ranges::fill(data, 2);
      *stage = 1;
      return AwaitCondition([&] { return *stage == 2; });
    }
    AwaitCondition([&] { return *stage == 1; });
    // As if the sender had given up during the read. `job` has the same address in both processes.
    EXPECT_FALSE(internal::Access::StateOf(runtime.world())
                     .job()
                     .ReadDirectly(0, &job, data.data(), sizeof(job)));
    EXPECT_TRUE(
        Raises([&] { Receive(runtime.world(), data.data(), data.size(), DType::kInt32, 0); },
               ErrorKind::kTimeout, {"send #1"}));
    *stage = 2;
  });
}

std::atomic<bool> interrupted = false;

TEST(Failure, CtrlCEndsAWait) {
  for (const bool handled : {false, true}) {
    JobOptions job(3);
    job.common.interrupted = [] { return interrupted.load(); };
    const Shared<std::atomic<int>> ready;
    std::deque<Process> ranks = StartRanks(job, [&](Runtime& runtime) {
      std::signal(SIGINT, handled ? +[](int /*signal*/) { interrupted = true; } : SIG_DFL);
      ++*ready;
      if (runtime.world().rank() == 2) pause();
      runtime.world().Barrier();
    });
    AwaitCondition([&] { return *ready == 3; });
    ranks[0].Signal(SIGINT);
    EXPECT_TRUE(handled ? ranks[0].Raises(ErrorKind::kInterrupted, {"barrier #1: interrupted"})
                        : testing::AssertionResult(ranks[0].status() == SIGINT));
    EXPECT_TRUE(ranks[1].Raises(ErrorKind::kPeerFailed, {"rank 0"}));
  }
}

TEST(Failure, ARankThatLeavesEarlyIsNamed) {
  for (const bool by_exception : {false, true}) {
    std::deque<Process> ranks = StartRanks(JobOptions(2), [&](Runtime& runtime) {
      if (runtime.world().rank() == 0) runtime.world().Barrier();
      if (by_exception) throw Error(ErrorKind::kSystem, "the application's own");
    });
    EXPECT_TRUE(ranks[0].Raises(
        ErrorKind::kPeerFailed,
        {by_exception ? "rank 1 left the job on an exception" : "rank 1 left the job without"}));
  }
}

TEST(Failure, ARankThatIsDoneDoesNotDisturbTheRest) {
  RunRanks(Fabric::kProcesses, 4, [](Runtime& runtime) {
    const int rank = runtime.world().rank();
    std::optional<Team> pair = runtime.world().Split(rank < 2 ? 0 : -1);
    if (rank == 3) std::exit(0);  // Without destroying the runtime.
    if (!pair) return;
    SleepFor(0.3 * rank);
    SumOnce(*pair);
  });
}

}  // namespace
}  // namespace tileweave::test
