// Teams that several threads use.
#include <pthread.h>

#include <latch>
#include <semaphore>
#include <thread>

#include "support/ranks.h"
#include "support/test_matrix.h"

namespace tileweave::test {
namespace {

int SumOver(const Team& team, int value) {
  AllReduce(team, &value, &value, 1, DType::kInt32);
  return value;
}

// Two threads, which live throughout, make one call after the other: the one named by each turn.
void TakeTurns(const std::vector<int>& turns, const std::function<void(int, size_t)>& call,
               const char* name = nullptr) {
  std::latch started(2);
  std::atomic<size_t> next = 0;
  const auto work = [&](int thread) {
    if (name != nullptr) pthread_setname_np(pthread_self(), name);
    started.arrive_and_wait();
    for (size_t turn = 0; (turn = next) < turns.size();) {
      if (turns[turn] != thread) {
        next.wait(turn);
        continue;
      }
      call(thread, turn);
      ++next;
      next.notify_all();
    }
  };
  const std::jthread first(work, 0);
  const std::jthread second(work, 1);
}

TEST(Callers, CallsThatCrossWithoutOverlappingFailOnEveryRank) {
  for (const Fabric fabric : {Fabric::kProcesses, Fabric::kTcpMixed}) {
    for (const size_t in_step : {0, 1, 4}) {
      RunRanks(fabric, 3, [&](Runtime& runtime) {
        const Team& team = runtime.world();
        std::vector<int> turns = {0, 1, 0, 1, 0, 1};
        if (team.rank() == 1) std::swap(turns[in_step], turns[in_step + 1]);
        TakeTurns(turns, [&](int thread, size_t turn) {
          const auto call = [&] { EXPECT_EQ(SumOver(team, thread + 1), 3 * (thread + 1)); };
          if (turn < in_step) return call();
          EXPECT_TRUE(Raises(call, ErrorKind::kMismatch, {"two threads' calls have crossed"}));
        });
        EXPECT_FALSE(team.usable());
      });
    }
  }
}

TEST(Callers, ATeamMayBeHandedOnByAllRanksOrBySome) {
  for (const Fabric fabric : {Fabric::kProcesses, Fabric::kTcp}) {
    RunRanks(fabric, 3, [](Runtime& runtime) {
      const Team& team = runtime.world();
      std::binary_semaphore done(0);
      std::jthread bystander;
      if (team.rank() == 0) bystander = std::jthread([&] { done.acquire(); });
      std::thread([&] { EXPECT_EQ(SumOver(team, 1), 3); }).join();
      // Or it would pass for the counterpart of a worker that only another rank has.
      if (team.rank() == 0) pthread_setname_np(bystander.native_handle(), "logger");
      for (int round = 0; round < 24; ++round) {
        const auto call = [&] {
          for (int i = 0; i < 3; ++i) EXPECT_EQ(SumOver(team, round), 3 * round);
        };
        (round >> team.rank() & 1) != 0 ? std::thread(call).join() : call();
      }
      done.release();
    });
  }
}

TEST(Callers, ThreadsOfOneNameStandInForEachOther) {
  RunRanks(Fabric::kProcesses, 2, [](Runtime& runtime) {
    const Team& team = runtime.world();
    const auto call = [&](int /*thread*/, size_t turn) {
      EXPECT_EQ(SumOver(team, static_cast<int>(turn)), 2 * turn);
    };
    TakeTurns(team.rank() == 0 ? std::vector{0, 1, 1} : std::vector{1, 0, 1}, call, "pool");
  });
}

}  // namespace
}  // namespace tileweave::test
