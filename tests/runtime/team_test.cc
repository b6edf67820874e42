#include <algorithm>
#include <cstring>
#include <span>
#include <thread>

#include "support/ranks.h"
#include "support/test_matrix.h"

namespace tileweave::test {
namespace {

using Teams = FabricTest;

std::vector<int> WorldRanks(Team& team) {
  const int mine = team.WorldRank(team.rank());
  std::vector<int> all(team.size());
  AllGather(team, &mine, all.data(), 1, DType::kInt32);
  return all;
}

Team SplitInto(Team& team, int color, int key = 0) {
  const std::optional<Team> part = team.Split(color, key);
  if (!part) throw std::logic_error("no team");
  return *part;
}

bool IsFilledWith(const SymmetricBuffer& buffer, uint8_t value) {
  const std::span bytes(static_cast<const uint8_t*>(buffer.data()), buffer.size());
  return std::ranges::count(bytes, value) == std::ssize(bytes);
}

TEST_P(Teams, SplitOrdersByKeyAndNests) {
  RunRanks(GetParam(), 5, [](Runtime& runtime) {
    const int rank = runtime.world().rank();
    std::optional<Team> team = runtime.world().Split(rank == 3 ? -1 : rank % 2, -rank);
    ASSERT_EQ(team.has_value(), rank != 3);
    if (!team) return;
    EXPECT_EQ(WorldRanks(*team), (rank == 1 ? std::vector{1} : std::vector{4, 2, 0}));
    if (rank == 1) return;
    Team inner = SplitInto(*team, rank == 2 ? 1 : 0);
    EXPECT_EQ(WorldRanks(inner), (rank == 2 ? std::vector{2} : std::vector{4, 0}));
  });
}

TEST_P(Teams, ThreadsUseDifferentTeamsAtOnce) {
  RunRanks(GetParam(), 4, [](Runtime& runtime) {
    const int rank = runtime.world().rank();
    const auto work = [](Team team, const std::vector<int>& members) {
      for (int i = 1; i <= 40; ++i) {
        const SymmetricBuffer buffer(team, size_t{500} * i);
        const std::vector<uint8_t> bytes(buffer.size(), i);
        buffer.Put(1 - team.rank(), 0, bytes.data(), bytes.size());
        team.Barrier();
        ASSERT_TRUE(IsFilledWith(buffer, i));
        ASSERT_EQ(WorldRanks(team), members);
      }
    };
    const Team row = SplitInto(runtime.world(), rank / 2);
    const Team column = SplitInto(runtime.world(), rank % 2);
    const std::jthread other(work, row, std::vector{rank & 2, rank | 1});
    work(column, {rank & 1, rank | 2});
  });
}

TEST_P(Teams, AllocationsStaySymmetricWhenHeapsHaveDifferentHoles) {
  RunRanks(GetParam(), 3, [](Runtime& runtime) {
    Team& world = runtime.world();
    Team alone = SplitInto(world, world.rank());
    const SymmetricBuffer own(alone, size_t{70'000} * world.rank());
    std::memset(own.data(), 7, own.size());
    const SymmetricBuffer common(world, 50'000);
    const std::vector<uint8_t> bytes(common.size(), 9);
    common.Put((world.rank() + 1) % 3, 0, bytes.data(), bytes.size());
    world.Barrier();
    EXPECT_TRUE(IsFilledWith(common, 9));
    EXPECT_TRUE(IsFilledWith(own, 7));
  });
}

TEST_P(Teams, FreedMemoryComesBackZeroed) {
  RunRanks(GetParam(), 3, [](Runtime& runtime) {
    for (int i = 0; i < 12; ++i) {  // Each is over a third of the heap.
      Team team = SplitInto(runtime.world(), 0);
      const SymmetricBuffer buffer(team, 1'500'000);
      ASSERT_TRUE(IsFilledWith(buffer, 0));
      std::memset(buffer.data(), 0xFF, buffer.size());
      ASSERT_EQ(WorldRanks(team), (std::vector{0, 1, 2}));
    }
  });
}

TEST_P(Teams, MemoryIsNotReusedWhileAPeerStillHoldsIt) {
  RunRanks(GetParam(), 2, [](Runtime& runtime) {
    Team& world = runtime.world();
    Team alone = SplitInto(world, world.rank());
    std::optional<SymmetricBuffer> old(std::in_place, world, 1000);
    if (world.rank() == 0) old.reset();
    const SymmetricBuffer fresh(alone, 1000);
    world.Barrier();
    if (old) old->Put(0, 0, std::string(1000, 'x').data(), 1000);
    world.Barrier();
    EXPECT_TRUE(IsFilledWith(fresh, 0));
  });
}

TEST_P(Teams, AFullHeapIsReportedByAllAndSurvived) {
  RunRanks(GetParam(), 3, [](Runtime& runtime) {
    Team& world = runtime.world();
    Team alone = SplitInto(world, world.rank());
    const SymmetricBuffer hog(alone, world.rank() == 1 ? 1'500'000 : 0);
    EXPECT_TRUE(Raises([&] { const SymmetricBuffer buffer(world, 1'000'000); },
                       ErrorKind::kOutOfMemory,
                       {"rank 1", "1000000 bytes needed", "bytes available"}));
    EXPECT_TRUE(Raises([&] { const SymmetricBuffer buffer(world, 8 + world.rank()); },
                       ErrorKind::kMismatch, {"bytes=8", "bytes=10"}));
    EXPECT_EQ(SymmetricBuffer(world, 1000).size(), 1000);
  });
}

RUN_ON_EVERY_FABRIC(Teams);

TEST(TeamHandles, OutliveTheirRuntimeSafely) {
  auto runtime = std::make_unique<Runtime>(JobOptions(1)(0));
  Team world = runtime->world();
  const Signals signals(world, 1);
  runtime.reset();
  EXPECT_FALSE(world.usable());
  EXPECT_TRUE(Raises([&] { world.Barrier(); }, ErrorKind::kInvalidArgument, {"left the job"}));
  EXPECT_TRUE(Raises([&] { signals.Add(0, 0); }, ErrorKind::kInvalidArgument, {"left the job"}));
}

}  // namespace
}  // namespace tileweave::test
