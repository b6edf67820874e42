#include "runtime/threads/thread_pool.h"

#include <set>

#include "support/processes.h"
#include "support/test_matrix.h"

namespace tileweave::test {
namespace {

using internal::ThreadPool;

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const bool spin : {false, true}) {
    ThreadPool pool(4, spin, [](int /*thread*/) {});
    std::array<int, 4> runs{};
    for (int i = 0; i < 5000; ++i) pool.Run(i % 5, [&](int task) { ++runs[task]; });
    EXPECT_THAT(runs, testing::ElementsAre(4000, 3000, 2000, 1000));
  }
}

TEST(ThreadPool, WakesSleepingWorkers) {
  ThreadPool pool(3, true, [](int /*thread*/) {});
  SleepFor(0.05);
  std::array<std::thread::id, 3> runners;
  std::atomic<int> begun = 0;
  pool.Run(3, [&](int task) {
    runners[task] = std::this_thread::get_id();
    ++begun;
    for (const auto start = Clock::now(); begun < 3 && SecondsSince(start) < 5;) SleepFor(0.001);
  });
  EXPECT_EQ(std::set(runners.begin(), runners.end()).size(), 3);
}

TEST(ThreadPool, RethrowsAndNests) {
  ThreadPool pool(2, false, [](int /*thread*/) {});
  const auto fail = [](int /*task*/) { throw Error(ErrorKind::kSystem, "from a task"); };
  EXPECT_TRUE(Raises([&] { pool.Run(2, fail); }, ErrorKind::kSystem, {"from a task"}));
  std::atomic<int> runs = 0;
  pool.Run(2, [&](int /*outer*/) { pool.Run(2, [&](int /*inner*/) { ++runs; }); });
  EXPECT_EQ(runs, 4);
}

}  // namespace
}  // namespace tileweave::test
