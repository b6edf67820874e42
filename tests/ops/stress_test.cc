#include <sched.h>

#include <ctime>

#include "base/text.h"
#include "runtime/access.h"
#include "runtime/machine/topology.h"
#include "runtime/team/team_state.h"
#include "support/collective_checks.h"
#include "support/fused_checks.h"
#include "support/ranks.h"
#include "support/test_matrix.h"

namespace tileweave::test {
namespace {

// Seeded operations of every kind and size. Now and then one rank falls behind.
void RunMixedOperations(Team& team, int operations) {
  std::mt19937_64 common(7);
  const auto below = [&](uint64_t limit) { return static_cast<int64_t>(common() % limit); };
  for (int i = 0; i < operations; ++i) {
    const bool late = below(uint64_t{50} * team.size()) == team.rank();
    const auto delay = static_cast<double>(below(300));
    if (late) SleepFor(1e-6 * delay);
    // So that each algorithm gets its turn.
    internal::Access::StateOf(team).job().tuning().link = {
        std::exp2(below(36)), std::exp2(-below(24)), std::exp2(-below(24))};
    const bool large = below(50) == 0;
    if (below(16) == 0) {
      const std::array shape = {below(large ? 200 : 9), below(9), below(large ? 200 : 20)};
      ASSERT_TRUE(CheckFused(team, Pick(kFusedOperators, common), shape[0], shape[1], shape[2], i));
    } else {
      const auto collective = static_cast<Collective>(below(kNumCollectives));
      ASSERT_EQ(CheckCollective(team, collective, below(large ? 12'000 : 200), i), "");
    }
  }
}

using Stress = FabricTest;

TEST_P(Stress, ThreeRanksRunMixedOperationsExactly) {
  JobOptions job(3);
  job.common.heap_bytes = 4 * internal::MinHeapBytes(3);
  const int operations = GetParam() == Fabric::kProcesses ? 100'000
                         : GetParam() >= Fabric::kTcp     ? 4'000
                                                          : 20'000;
  RunRanks(GetParam(), job,
           [&](Runtime& runtime) { RunMixedOperations(runtime.world(), operations); });
}

// TILEWEAVE_STRESS gives the number of operations for each number of ranks.
TEST_P(Stress, TwoToNineRanksRunMixedOperationsExactly) {
  const int operations = std::stoi(internal::GetEnv("TILEWEAVE_STRESS").value_or("150"));
  for (int ranks = 2; ranks <= 9; ++ranks) {
    JobOptions job(ranks);
    job.common.heap_bytes = 4 * internal::MinHeapBytes(ranks);
    RunRanks(GetParam(), job,
             [&](Runtime& runtime) { RunMixedOperations(runtime.world(), operations); });
  }
}

RUN_ON_EVERY_FABRIC(Stress);

TEST(Crowding, EightRanksOnTwoCoresAreCorrectAndSleep) {
  EXPECT_TRUE(Process([] {
                const internal::Topology topology;
                internal::CpuSet cpus = topology.CurrentCpus();
                cpus.resize(std::min<size_t>(cpus.size(), 2));
                topology.BindThread(cpus);
                RunRanks(Fabric::kProcesses, 8, [](Runtime& runtime) {
                  RunMixedOperations(runtime.world(), 2000);
                  const std::clock_t before = std::clock();
                  if (runtime.world().rank() == 5) SleepFor(1);
                  runtime.world().Barrier();
                  // Seven spinning ranks would each get 2/7 of a second.
                  EXPECT_LT(static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC, 0.1);
                });
              }).Succeeds());
}

}  // namespace
}  // namespace tileweave::test
