// Which ranks of a job connect, and what the others learn without a connection. All is on loopback.
#include <sys/resource.h>
#include <sys/socket.h>

#include <csignal>
#include <filesystem>

#include "runtime/start/socket.h"
#include "support/ranks.h"

namespace tileweave::test {
namespace {

// Ranks 2 and 7 of these are no neighbours.
constexpr int kRanks = 9;

// Of this process.
int CountTcpSockets(bool listening) {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const internal::UniqueFd fd(dup(std::stoi(entry.path().filename())));
    int listens = 0;
    socklen_t size = sizeof(listens);
    if (fd.get() < 0 || getsockopt(fd.get(), SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) != 0)
      continue;
    count += !IsUnixSocket(fd) && (listens != 0) == listening ? 1 : 0;
  }
  return count;
}

TEST(Connections, GrowWithTheLogarithmUntilACallNeedsMore) {
  const Shared<std::atomic<int>> counted;
  RunRanks(Fabric::kTcp, 16, [&](Runtime& runtime) {
    Team& team = runtime.world();
    std::vector<int> ones(16, 1);
    AllReduce(team, ones.data(), ones.data(), 1, DType::kInt32);
    EXPECT_EQ(ones[0], 16);
    EXPECT_LE(CountTcpSockets(false), 5);
    EXPECT_EQ(CountTcpSockets(true), 1);
    ++*counted;
    AwaitCondition([&] { return *counted == 16; });
    AllToAll(team, ones.data(), ones.data(), 1, DType::kInt32);
    team.Barrier();
    AwaitCondition([] { return CountTcpSockets(true) == 0; });
    EXPECT_LE(CountTcpSockets(false), 15);
  });
}

TEST(Connections, ASmallJobListensNowhere) {
  RunRanks(Fabric::kTcpMixed, 3, [](Runtime& runtime) {
    EXPECT_EQ(CountTcpSockets(true), 0);
    runtime.world().Barrier();
  });
}

// Rank 2 waits for `awaited`, while all but rank 7 are busy elsewhere until it has raised.
void ExpectSeenFromAfar(Fabric fabric, int awaited, const RankBody& seventh, ErrorKind kind,
                        const std::string& message) {
  const Shared<std::atomic<int>> started;
  const Shared<std::atomic<bool>> raised;
  const auto body = [&](Runtime& runtime) {
    const int rank = runtime.world().rank();
    ++*started;
    AwaitCondition([&] { return *started == kRanks; });
    if (rank == 7) return seventh(runtime);
    if (rank != 2) return AwaitCondition([&] { return raised->load(); });
    SleepFor(0.1);
    float x = 0;
    const Clock::time_point start = Clock::now();
    EXPECT_TRUE(
        Raises([&] { Receive(runtime.world(), &x, 1, DType::kFp32, awaited); }, kind, {message}));
    EXPECT_LT(Clock::now() - start, std::chrono::seconds(3));
    *raised = true;
  };
  std::deque<Process> ranks = StartRanks(JobOptions(kRanks), body, fabric);
  EXPECT_TRUE(ranks[2].Succeeds());
}

TEST(Connections, ADeathIsNamedByARankThatIsNoNeighbour) {
  for (const Fabric fabric : {Fabric::kTcp, Fabric::kTcpMixed, Fabric::kUcxMixed}) {
    for (const int awaited : {7, 3}) {
      ExpectSeenFromAfar(
          fabric, awaited, [](Runtime&) { raise(SIGKILL); }, ErrorKind::kPeerFailed, "rank 7 died");
    }
  }
}

TEST(Connections, SoIsAFailure) {
  const auto fail = [](Runtime& runtime) {
    EXPECT_THROW(Send(runtime.world(), nullptr, 1, DType::kFp32, 0), Error);
  };
  ExpectSeenFromAfar(Fabric::kTcp, 3, fail, ErrorKind::kPeerFailed, "rank 7 failed: send");
}

TEST(Connections, AndLeavingByThoseThatWaitForIt) {
  ExpectSeenFromAfar(
      Fabric::kTcp, 7, [](Runtime&) {}, ErrorKind::kPeerFailed, "rank 7 left the job");
}

TEST(Connections, ARankThatHasLeftUnseenFailsNobodyElse) {
  RunRanks(Fabric::kTcp, kRanks, [](Runtime& runtime) {
    Team& team = runtime.world();
    if (team.rank() != 2 && team.rank() != 5) return;
    float x = 1;
    SleepFor(0.2);
    if (team.rank() == 2) Send(team, &x, 1, DType::kFp32, 7);
    if (team.rank() == 5) SleepFor(0.6);
    team.rank() == 5 ? Send(team, &x, 1, DType::kFp32, 2) : Receive(team, &x, 1, DType::kFp32, 5);
    EXPECT_TRUE(team.usable());
  });
}

TEST(Connections, RunningOutOfDescriptorsFailsTheJobWithThatCause) {
  const auto body = [](Runtime& runtime) {
    Team& team = runtime.world();
    const rlimit none = {3, 3};
    if (team.rank() == 2) setrlimit(RLIMIT_NOFILE, &none);
    std::vector<int> data(kRanks);
    for (;;) AllToAll(team, data.data(), data.data(), 1, DType::kInt32);
  };
  std::deque<Process> ranks = StartRanks(JobOptions(kRanks), body, Fabric::kTcp);
  EXPECT_TRUE(ranks[2].Raises(ErrorKind::kSystem, {"Too many open files"}));
  EXPECT_TRUE(ranks[3].Raises(ErrorKind::kPeerFailed, {"rank 2 failed", "Too many open files"}));
}

}  // namespace
}  // namespace tileweave::test
