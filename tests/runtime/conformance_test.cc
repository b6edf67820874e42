// What every transport must do, as seen through the public one-sided API.
#include <algorithm>
#include <atomic>
#include <span>
#include <thread>

#include "support/ranks.h"
#include "support/test_matrix.h"

namespace tileweave::test {
namespace {

using Conformance = FabricTest;

std::span<uint64_t> Words(const SymmetricBuffer& buffer) {
  return {static_cast<uint64_t*>(buffer.data()), buffer.size() / 8};
}

TEST_P(Conformance, PutsAreVisibleAfterABarrierAndGetsReadThem) {
  RunRanks(GetParam(), 3, [](Runtime& runtime) {
    Team& team = runtime.world();
    const SymmetricBuffer buffer(team, 24);
    for (int peer = 0; peer < 3; ++peer) {
      uint64_t value = 10 * team.rank() + peer;
      buffer.Put(peer, size_t{8} * team.rank(), &value, 8);
      *static_cast<volatile uint64_t*>(&value) = 999;  // The source is free again at once.
    }
    team.Barrier();
    for (uint64_t peer = 0; peer < 3; ++peer) {
      std::array<uint64_t, 3> theirs{};
      buffer.Get(static_cast<int>(peer), 0, theirs.data(), 24);
      EXPECT_THAT(theirs, testing::ElementsAre(peer, 10 + peer, 20 + peer));
    }
    team.Barrier();
  });
}

enum class Order { kWithSignal, kQuiet, kNone };

// Passes messages of many sizes around a ring, and counts those that were read stale.
int CountStaleReads(Team& team, Order order) {
  constexpr size_t kWords = 600;
  constexpr size_t kFull = 0;
  constexpr size_t kFree = 1;
  const SymmetricBuffer buffer(team, 8 * kWords);
  const Signals signals(team, 2);
  const int next = (team.rank() + 1) % team.size();
  const int previous = (team.rank() + team.size() - 1) % team.size();
  int stale = 0;
  for (uint64_t turn = 1; turn <= 1500; ++turn) {
    const std::vector<uint64_t> message(turn * 37 % kWords + 1, turn);
    signals.WaitUntil(kFree, turn - 1, next);
    if (order == Order::kWithSignal) {
      buffer.PutWithSignal(next, 0, message.data(), 8 * message.size(), signals, kFull);
    } else {
      buffer.Put(next, 0, message.data(), 8 * message.size());
      if (order == Order::kQuiet) team.Quiet();
      signals.Add(next, kFull);
    }
    EXPECT_EQ(signals.WaitUntil(kFull, turn, previous), turn);
    stale += std::ranges::equal(message, Words(buffer).first(message.size())) ? 0 : 1;
    signals.Add(previous, kFree);
  }
  team.Barrier();
  return stale;
}

TEST_P(Conformance, AVisibleSignalImpliesItsPayload) {
  RunRanks(GetParam(), 3, [](Runtime& runtime) {
    EXPECT_EQ(CountStaleReads(runtime.world(), Order::kWithSignal), 0);
  });
}

TEST_P(Conformance, QuietOrdersAPutBeforeASignal) {
  RunRanks(GetParam(), 3,
           [](Runtime& runtime) { EXPECT_EQ(CountStaleReads(runtime.world(), Order::kQuiet), 0); });
}

#ifndef __SANITIZE_THREAD__  // This is a race on purpose.
TEST(DelayingTransport, ExposesAMissingQuiet) {
  std::atomic<int> stale = 0;
  // On a busy machine, the reader may sleep through every gap of a run.
  for (int run = 0; run < 200 && stale == 0; ++run) {
    RunRanks(Fabric::kDelayed, 2,
             [&](Runtime& runtime) { stale += CountStaleReads(runtime.world(), Order::kNone); });
  }
  EXPECT_GT(stale, 0);
}
#endif

TEST_P(Conformance, FetchAddGivesEveryThreadOfEveryRankItsOwnTicket) {
  constexpr size_t kEach = 200;
  constexpr size_t kAll = 6 * kEach;
  RunRanks(GetParam(), 3, [&](Runtime& runtime) {
    Team& team = runtime.world();
    const Signals signals(team, 1);
    std::vector<uint64_t> mine(2 * kEach);
    const auto draw = [&](size_t first) {
      for (size_t i = 0; i < kEach; ++i) mine[first + i] = signals.FetchAdd(1, 0, 2);
    };
    std::thread other(draw, kEach);
    draw(0);
    other.join();
    std::vector<uint64_t> all(kAll);
    AllGather(team, mine.data(), all.data(), mine.size(), DType::kUint64);
    std::ranges::sort(all);
    for (size_t i = 0; i < kAll; ++i) ASSERT_EQ(all[i], 2 * i);
    EXPECT_EQ(signals.Load(0), team.rank() == 1 ? 2 * kAll : 0);
  });
}

TEST_P(Conformance, APeerPointerIsNullOrReachesThePeer) {
  const Fabric fabric = GetParam();
  RunRanks(fabric, 2, [&](Runtime& runtime) {
    Team& team = runtime.world();
    const SymmetricBuffer buffer(team, 8);
    const Signals signals(team, 1);
    EXPECT_EQ(buffer.PeerPointer(team.rank()), buffer.data());
    auto* theirs = static_cast<uint64_t*>(buffer.PeerPointer(1 - team.rank()));
    ASSERT_EQ(theirs == nullptr, fabric == Fabric::kDelayed || fabric == Fabric::kTcp);
    if (theirs == nullptr) return;
    *theirs = 42;
    signals.Add(1 - team.rank(), 0);
    signals.WaitUntil(0, 1);
    EXPECT_EQ(Words(buffer)[0], 42);
  });
}

TEST_P(Conformance, AWaitThatNobodyEndsReportsWhatItSaw) {
  JobOptions job(2);
  job.common.timeout = std::chrono::seconds(1);
  RunRanks(GetParam(), job, [](Runtime& runtime) {
    const Signals signals(runtime.world(), 4);
    signals.Add(runtime.world().rank(), 3, 2);
    EXPECT_TRUE(Raises([&] { signals.WaitUntil(3, 5); }, ErrorKind::kTimeout,
                       {"wait_until: rank ", "timed out after 1 s waiting for rank", "signal 3",
                        "is 2, expected 5"}));
    EXPECT_FALSE(runtime.world().usable());
  });
}

TEST_P(Conformance, APutOutOfBoundsFailsTheJobAtOnce) {
  RunRanks(GetParam(), 2, [](Runtime& runtime) {
    const SymmetricBuffer buffer(runtime.world(), 16);
    const Signals signals(runtime.world(), 1);
    const std::string rule = "8 bytes at offset 9 do not fit in a buffer of 16 bytes";
    if (runtime.world().rank() == 0) {
      EXPECT_TRUE(Raises([&] { buffer.PutWithSignal(1, 9, rule.data(), 8, signals, 0); },
                         ErrorKind::kInvalidArgument, {"put_with_signal", rule}));
    } else {
      EXPECT_TRUE(
          Raises([&] { signals.WaitUntil(0, 1); }, ErrorKind::kPeerFailed, {"rank 0", rule}));
    }
  });
}

RUN_ON_EVERY_FABRIC(Conformance);

}  // namespace
}  // namespace tileweave::test
