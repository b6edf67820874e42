#include "runtime/machine/available_memory.h"

#include <gtest/gtest.h>

#include "support/temp_folder.h"

namespace tileweave::test {
namespace {

TEST(AvailableMemory, IsTheTightestOfTheMachineAndItsCgroups) {
  const TempFolder root;
  root.Write("proc/meminfo", "MemTotal: 900 kB\nMemAvailable:   100 kB\n");
  EXPECT_EQ(internal::AvailableMemory(root.path()), 102400);

  root.Write("proc/self/cgroup", "4:memory:/old\n0::/pod/app\n");
  root.Write("sys/fs/cgroup/pod/app/memory.max", "max\n");
  root.Write("sys/fs/cgroup/pod/memory.max", "50000\n");
  root.Write("sys/fs/cgroup/pod/memory.current", "30000\n");
  root.Write("sys/fs/cgroup/pod/memory.stat", "anon 1\ninactive_file 4000\nactive_file 1000\n");
  EXPECT_EQ(internal::AvailableMemory(root.path()), 25000);

  root.Write("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "9000\n");
  root.Write("sys/fs/cgroup/memory/old/memory.usage_in_bytes", "9500\n");
  EXPECT_EQ(internal::AvailableMemory(root.path()), 0);
}

}  // namespace
}  // namespace tileweave::test
