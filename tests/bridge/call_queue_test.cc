#include "bridge/call_queue.h"

#include <atomic>
#include <numeric>
#include <random>

#include "support/processes.h"

namespace tileweave::test {
namespace {

using internal::CallQueue;

std::shared_ptr<CallQueue> NewQueue() {
  return std::make_shared<CallQueue>([] {}, [](std::string_view clash) { ADD_FAILURE() << clash; });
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

// As a framework's future has them.
class Callbacks {
 public:
  bool Attach(std::function<void()> callback) {
    const std::lock_guard lock(mutex_);
    if (!begun_) list_.push_back(std::move(callback));
    return !begun_;
  }

  void Run() {
    {
      const std::lock_guard lock(mutex_);
      begun_ = true;
    }
    for (const auto& callback : list_) callback();
  }

 private:
  std::mutex mutex_;
  bool begun_ = false;
  std::vector<std::function<void()>> list_;
};

TEST(CallQueue, ACallbacksCallsTakeThePlaceAtWhichItWasAttached) {
  const auto queue = NewQueue();
  std::mt19937 random(2);
  std::vector<int> ran;
  int made = 0;
  std::deque<std::shared_ptr<Callbacks>> open;
  while (made < 3000) {
    const int number = made++;
    const auto choice = random() % 20;
    if (choice == 0) SleepFor(0.002);
    if (choice < 9 && !open.empty()) {
      ++made;
      const auto callback = [&, number] {
        queue->Submit([&ran, number] { ran.push_back(number); });
        queue->Run([&] { ran.push_back(number + 1); });
      };
      if (!open.front()->Attach(callback)) callback();
      open.pop_front();
      continue;
    }
    const auto list = open.emplace_back(std::make_shared<Callbacks>());
    queue->Submit([&ran, number] { ran.push_back(number); }, [list] { list->Run(); })
        ->Watch(
            [list](std::function<void()> callback) { return list->Attach(std::move(callback)); });
    if (open.size() > 20) open.clear();
  }
  queue->Drain(std::nullopt);
  std::vector<int> expected(made);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(ran, expected);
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
