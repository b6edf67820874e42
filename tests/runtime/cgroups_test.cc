#include "runtime/machine/cgroups.h"

#include <sched.h>
#include <sys/mount.h>

#include <map>

#include "support/ranks.h"
#include "support/temp_folder.h"

namespace tileweave::test {
namespace {

using CgroupFiles = std::map<std::string, std::string>;

TEST(Cgroups, RanksUnderOneCpuQuotaDivideIt) {
  const TempFolder root;
  root.Write("sys/fs/cgroup/cpu.max", "max 100000\n");
  root.Write("sys/fs/cgroup/job/cpu.max", "600000 100000\n");
  root.Write("sys/fs/cgroup/job/a/cpu.max", "50000 50000\n");
  root.Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  root.Write("sys/fs/cgroup/cpu/old/cpu.cfs_quota_us", "250000\n");
  root.Write("sys/fs/cgroup/cpu/old/cpu.cfs_period_us", "100000\n");
  std::vector<std::vector<internal::Limit>> ranks;
  for (const char* line :
       {"0::/job/a", "0::/job/b", "0::/job", "3:cpu,cpuacct:/old", "3:cpuset:/old\n2:cpu:/"}) {
    root.Write("proc/self/cgroup", line);
    ranks.push_back(internal::CpuLimits(root.path()));
  }
  const std::array<double, 5> expected = {1, 2, 2, 2.5, INFINITY};
  for (int rank = 0; rank < 5; ++rank) EXPECT_EQ(internal::CpuQuota(ranks, rank), expected[rank]);
}

// Shows this process `folder` as its container's cgroup.
bool SeeCgroup(const std::filesystem::path& folder) {
  return unshare(CLONE_NEWNS) == 0 &&
         mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
         mount(folder.c_str(), "/sys/fs/cgroup", nullptr, MS_BIND, nullptr) == 0;
}

bool CanSeeCgroups() {
  const TempFolder folder;
  return Process([&] { _exit(SeeCgroup(folder.path()) ? 0 : 1); }).status() == 0;
}

// Rank r runs in the cgroup `names[r]`, each of which has these files.
std::deque<Process> StartInCgroups(const TempFolder& root, const std::vector<std::string>& names,
                                   const CgroupFiles& files, const JobOptions& job,
                                   const RankBody& body) {
  for (const std::string& name : names) {
    for (const auto& [file, text] : files) root.Write((std::filesystem::path(name) / file), text);
  }
  std::deque<Process> ranks;
  for (int rank = 0; rank < std::ssize(names); ++rank) {
    ranks.emplace_back([&] {
      ASSERT_TRUE(SeeCgroup(root.path() / names[rank]));
      Runtime runtime(job(rank));
      body(runtime);
    });
  }
  return ranks;
}

TEST(Cgroups, AHeapCountsOnlyAgainstItsOwnRanksLimits) {
  REQUIRE_PRIVILEGE(CanSeeCgroups());
  const TempFolder root;
  const CgroupFiles room_for_one = {{"memory.max", "6000000"},
                                    {"memory/memory.limit_in_bytes", "6000000"}};
  const auto body = [](Runtime& runtime) { runtime.world().Barrier(); };
  for (Process& rank : StartInCgroups(root, {"a", "b", "c"}, room_for_one, JobOptions(3), body))
    EXPECT_TRUE(rank.Succeeds());
  for (Process& rank : StartInCgroups(root, {"a", "b", "b"}, room_for_one, JobOptions(3), body)) {
    EXPECT_TRUE(rank.Raises(ErrorKind::kOutOfMemory,
                            {"rank 1 cannot hold 2 heaps", "6000000 bytes available"}));
  }
}

TEST(Cgroups, AQuotaLimitsTheThreads) {
  REQUIRE_PRIVILEGE(CanSeeCgroups());
  const TempFolder root;
  const CgroupFiles quota = {{"cpu.max", "350000 100000"},
                             {"cpu/cpu.cfs_quota_us", "350000"},
                             {"cpu/cpu.cfs_period_us", "100000"}};
  JobOptions job(1);
  job.common.threads = std::nullopt;
  job.common.bind = false;
  EXPECT_TRUE(Process([&] {
                setenv("HWLOC_SYNTHETIC", "pack:1 core:8 pu:1", 1);
                const auto body = [](Runtime& runtime) {
                  EXPECT_EQ(runtime.executor().threads(), 3);
                };
                EXPECT_TRUE(StartInCgroups(root, {"a"}, quota, job, body)[0].Succeeds());
              }).Succeeds());
}

}  // namespace
}  // namespace tileweave::test
