#include "runtime/machine/placement.h"

#include <sched.h>
#include <sys/syscall.h>

#include <latch>

#include "support/ranks.h"
#include "support/seccomp.h"

namespace tileweave::test {
namespace {

using internal::CpuSet;
using internal::ParseCpus;
using internal::Placement;
using internal::Topology;

// Two sockets of four cores of two threads: CPUs 0-7 and 8-15.
Placement Place(const std::vector<std::string>& masks, int index, int threads, double quota = 99) {
  std::vector<CpuSet> sets(masks.size());
  std::ranges::transform(masks, sets.begin(), ParseCpus);
  return PlaceRank(Topology("pack:2 numa:1 core:4 pu:2"), sets, index, threads, quota);
}

std::vector<std::string> ThreadCpus(const Placement& placement) {
  std::vector<std::string> texts(placement.threads.size());
  std::ranges::transform(placement.threads, texts.begin(), internal::FormatCpus);
  return texts;
}

TEST(Placement, GivesUnboundRanksANodeEachAndThreadsACoreEach) {
  const Placement placement = Place({"0-15", "0-15"}, 1, 0);
  EXPECT_EQ(placement.share, ParseCpus("8-15"));
  EXPECT_THAT(ThreadCpus(placement), testing::ElementsAre("8-9", "10-11", "12-13", "14-15"));
  EXPECT_FALSE(placement.crowded);
}

TEST(Placement, NoneOfThreeRanksStraddlesTwoNodes) {
  for (int rank = 0; rank < 3; ++rank) {
    const CpuSet share = Place({"0-15", "0-15", "0-15"}, rank, 0).share;
    EXPECT_EQ(share.front() / 8, share.back() / 8) << internal::FormatCpus(share);
  }
}

TEST(Placement, StaysInsideTheGivenMask) {
  EXPECT_THAT(ThreadCpus(Place({"0-7", "9,12-13"}, 1, 0)), testing::ElementsAre("9", "12-13"));
  EXPECT_EQ(Place({"0-3", "8-15", "0-3"}, 2, 1).share, ParseCpus("2-3"));
}

TEST(Placement, LeavesACrowdedHostToTheScheduler) {
  const Placement placement = Place({"0-3", "0-3", "0-3"}, 0, 2);
  EXPECT_TRUE(placement.crowded);
  EXPECT_THAT(ThreadCpus(placement), testing::ElementsAre("0-3", "0-3"));
}

TEST(Placement, StaysWithinACpuQuota) {
  EXPECT_THAT(ThreadCpus(Place({"0-15"}, 0, 0, 2.5)), testing::ElementsAre("0-7", "8-15"));
  EXPECT_FALSE(Place({"0-15"}, 0, 0, 2.5).crowded);
  EXPECT_EQ(Place({"0-15"}, 0, 0, 0.5).threads.size(), 1);
  EXPECT_TRUE(Place({"0-15"}, 0, 4, 2.5).crowded);
}

TEST(Placement, BindsRealThreadsAndUndoesIt) {
  const Topology topology;
  const CpuSet original = topology.CurrentCpus();
  JobOptions job(2);
  job.common.threads = std::nullopt;
  const auto body = [&](int rank) {
    {
      Runtime runtime(job(rank));
      const std::vector<CpuSet> masks(2, original);
      const CpuSet share = PlaceRank(topology, masks, rank, 0).share;
      EXPECT_EQ(topology.CurrentCpus(), share);
      EXPECT_EQ(share.size() < original.size(), original.size() > 1);
      std::latch together(runtime.executor().threads());
      runtime.executor().Run(runtime.executor().threads(), [&](int /*task*/) {
        together.arrive_and_wait();
        EXPECT_TRUE(std::ranges::includes(share, topology.CurrentCpus()));
      });
    }
    EXPECT_EQ(topology.CurrentCpus(), original);
  };
  Process first([&] { body(0); });
  EXPECT_TRUE(Process([&] { body(1); }).Succeeds());
  EXPECT_TRUE(first.Succeeds());
}

TEST(Placement, RefusedBindingAndReadsGiveOneWarningAndRightResults) {
  const JobOptions job(2);
  const auto body = [&](int rank) {
    setenv("HWLOC_SYNTHETIC", "pack:2 numa:1 core:1 pu:1", 1);
    setenv("HWLOC_THISSYSTEM", "1", 1);
    RefuseSystemCalls({SYS_mbind, SYS_set_mempolicy, SYS_sched_setaffinity}, EPERM);
    if (rank == 1) RefuseSystemCalls({SYS_process_vm_readv}, EPERM);
    testing::internal::CaptureStderr();
    {
      Runtime runtime(job(rank));
      const std::vector<int> mine(300'000, rank + 1);
      std::vector<int> all(2 * mine.size());
      std::vector<int> theirs(mine.size());
      for (int repeat = 0; repeat < 2; ++repeat) {
        AllGather(runtime.world(), mine.data(), all.data(), mine.size(), DType::kInt32);
        SendReceive(runtime.world(), mine.data(), mine.size(), 1 - rank, theirs.data(),
                    theirs.size(), 1 - rank, DType::kInt32);
        EXPECT_EQ(std::ranges::count(all, 1), mine.size());
        EXPECT_EQ(std::ranges::count(all, 2), mine.size());
        EXPECT_EQ(std::ranges::count(theirs, 2 - rank), mine.size());
      }
    }
    EXPECT_THAT(testing::internal::GetCapturedStderr(),
                testing::MatchesRegex("tileweave: warning: cannot bind [^\n]*\n"));
  };
  Process first([&] { body(0); });
  EXPECT_TRUE(Process([&] { body(1); }).Succeeds());
  EXPECT_TRUE(first.Succeeds());
}

}  // namespace
}  // namespace tileweave::test
