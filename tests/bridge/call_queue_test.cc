#include "bridge/call_queue.h"

#include <atomic>
#include <numeric>
#include <random>

#include "support/processes.h"

namespace tileweave::test {
namespace {

using internal::CallQueue;

std::shared_ptr<CallQueue> NewQueue() {
  return std::make_shared<CallQueue>([] {});
}

TEST(CallQueue, CallsRunInOrderWhoeverRunsThem) {
  const auto queue = NewQueue();
  std::mt19937 random(1);
  std::vector<int> ran;
  for (int i = 0; i < 3000; ++i) {
    const auto call = [&ran, i] { ran.push_back(i); };
    const auto choice = random() % 40;
    if (choice < 5) {
      queue->Run(call);
      continue;
    }
    const auto request = queue->Submit(call);
    if (choice < 10) request->Wait(std::nullopt);
    if (choice == 10) request->Wait(std::chrono::minutes(1));
    if (choice == 11) request->Poll();
    if (choice == 12) SleepFor(0.002);
  }
  queue->Run([] {});
  std::vector<int> expected(3000);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(ran, expected);
}

TEST(CallQueue, ACallFromWithinACallKeepsItsPlaceAndNeedsNoWait) {
  const auto queue = NewQueue();
  std::string ran;
  std::atomic<bool> second_made = false;
  const auto first = queue->Submit([&] {
    AwaitCondition([&] { return second_made.load(); });
    ran += 'a';
    queue->Submit([&] { ran += 'c'; });
    ran += 'd';
    queue->Run([&] { ran += 'e'; });
  });
  queue->Submit([&] { ran += 'b'; });
  second_made = true;
  queue->Run([] {});
  EXPECT_TRUE(first->Poll());
  EXPECT_EQ(ran, "abcde");
}

TEST(CallQueue, AnUnattendedCallRunsAndMayOwnTheQueue) {
  auto queue = NewQueue();
  const std::weak_ptr<CallQueue> watched = queue;
  // Not on the stack: expired() does not order the call's last read before this test's end.
  const auto released = std::make_shared<std::atomic<bool>>(false);
  queue->Submit([queue, released] { AwaitCondition([&] { return released->load(); }); });
  queue.reset();
  *released = true;
  AwaitCondition([&] { return watched.expired(); });
  EXPECT_TRUE(watched.expired());
}

}  // namespace
}  // namespace tileweave::test
