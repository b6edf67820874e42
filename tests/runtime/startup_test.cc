#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>

#include "runtime/start/connect.h"
#include "runtime/start/rendezvous.h"
#include "runtime/start/socket.h"
#include "support/ranks.h"
#include "support/seccomp.h"
#include "support/test_matrix.h"

namespace tileweave::test {
namespace {

namespace fs = std::filesystem;

void SumRanks(Runtime& runtime) {
  int sum = runtime.world().rank();
  AllReduce(runtime.world(), &sum, &sum, 1, DType::kInt32);
  EXPECT_EQ(sum, runtime.world().size() * (runtime.world().size() - 1) / 2);
}

std::function<void()> Join(const RuntimeOptions& options) {
  return [options] {
    Runtime runtime(options);
    SumRanks(runtime);
  };
}

JobOptions TcpJob(int ranks) {
  JobOptions job(ranks);
  job.common.rendezvous = FreeTcpUrl();
  return job;
}

internal::UniqueFd TryConnect(const std::string& url) {
  std::string why;
  return internal::Endpoint(url).TryConnect(why);
}

TEST(Startup, RanksMayArriveInAnyOrder) {
  const JobOptions job = TcpJob(3);
  Process early(Join(job(2)));
  SleepFor(0.1);
  Process zero(Join(job(0)));
  SleepFor(0.1);
  EXPECT_TRUE(Process(Join(job(1))).Succeeds());
  EXPECT_TRUE(early.Succeeds());
  EXPECT_TRUE(zero.Succeeds());
}

TEST(Startup, OneProcessCanJoinAgainAtTheSameAddress) {
  const JobOptions job = TcpJob(2);
  RunRanks(Fabric::kProcesses, job, [&](Runtime& first) {
    for (int i = 0; i < 5; ++i) Join(job(first.world().rank()))();
    SumRanks(first);
  });
}

TEST(Startup, ListensOnlyWhereToldAndTurnsStrangersAway) {
  const JobOptions job = TcpJob(2);
  const std::string url = job.common.rendezvous.value_or("");
  Process zero(Join(job(0)));
  internal::UniqueFd silent;
  AwaitCondition([&] { return static_cast<bool>(silent = TryConnect(url)); });
  EXPECT_FALSE(TryConnect("tcp://127.0.0.2" + url.substr(url.rfind(':'))));

  for (const std::string& junk :
       {std::string("GET / HTTP/1.1\r\n\r\n"), "TILEWEAV" + std::string(5000, '\xFF')}) {
    EXPECT_GT(send(TryConnect(url).get(), junk.data(), junk.size(), MSG_NOSIGNAL), 0);
  }
  RuntimeOptions other = job(1);
  other.job_id = "other";
  EXPECT_TRUE(Process(Join(other)).Raises(ErrorKind::kMismatch, {"belongs to another job"}));
  RuntimeOptions larger = job(1);
  larger.world_size = 3;
  EXPECT_TRUE(
      Process(Join(larger)).Raises(ErrorKind::kMismatch, {"world size is 3 and rank 0's is 2"}));
  EXPECT_TRUE(Process(Join(job(0))).Raises(ErrorKind::kSystem, {"cannot listen on " + url}));

  EXPECT_TRUE(Process(Join(job(1))).Succeeds());
  EXPECT_TRUE(zero.Succeeds());
  EXPECT_FALSE(TryConnect(url));
}

TEST(Startup, JobsWithoutIdsAtOneAddressFailRatherThanMix) {
  for (const int doubled : {0, 1}) {
    JobOptions job = TcpJob(3);
    job.common.job_id = "";
    Process zero(Join(job(0)));
    AwaitCondition(
        [&] { return static_cast<bool>(TryConnect(job.common.rendezvous.value_or(""))); });
    Process one(Join(job(1)));
    Process other(Join(job(doubled)));
    EXPECT_TRUE(zero.Raises(ErrorKind::kMismatch,
                            {"two processes claim to be rank " + std::to_string(doubled)}));
  }
}

TEST(Startup, NamesARankThatNeverArrives) {
  JobOptions job(3);
  job.common.timeout = std::chrono::seconds(1);
  Process zero(Join(job(0)));
  EXPECT_TRUE(Process(Join(job(2))).Raises(ErrorKind::kTimeout, {"rank 1 did not arrive"}));
  EXPECT_TRUE(zero.Raises(ErrorKind::kTimeout, {"rank 1 did not arrive"}));
  EXPECT_TRUE(Process(Join(job(1))).Raises(ErrorKind::kTimeout, {"rank 0 did not answer"}));
}

// Dies as by `kill -9` just before one of the steps of start-up.
class DyingBootstrap final : public internal::Bootstrap {
 public:
  DyingBootstrap(const internal::Settings& settings, int step)
      : Bootstrap(settings.rank, settings.size), inner_(OpenRendezvous(settings)), step_(step) {}

  std::vector<std::string> AllGather(const std::string& mine) override {
    MaybeDie();
    std::vector<std::string> values = inner_->AllGather(mine);
    MaybeDie();
    return values;
  }
  void CheckPeers() override { inner_->CheckPeers(); }
  void Abort(const Error& error) override { inner_->Abort(error); }

 private:
  void MaybeDie() {
    if (step_-- == 0) raise(SIGKILL);
  }

  std::unique_ptr<Bootstrap> inner_;
  int step_;
};

std::set<fs::path> SharedFiles() { return {fs::directory_iterator("/dev/shm"), {}}; }

TEST(Startup, ARankKilledAtAnyStepIsNamedAndTheJobRestarts) {
  const JobOptions job = TcpJob(3);
  const std::set<fs::path> files = SharedFiles();
  for (int victim = 0; victim < 3; ++victim) {
    // Until rank 0 has answered once, nobody can tell it from one that is slow to start.
    for (int step = victim == 0 ? 1 : 0; step < 8; ++step) {
      SCOPED_TRACE(testing::Message() << "rank " << victim << ", step " << step);
      Process first(Join(job((victim + 1) % 3)));
      Process second(Join(job((victim + 2) % 3)));
      Process dying([&] {
        const internal::Settings settings = internal::ResolveSettings(job(victim));
        DyingBootstrap bootstrap(settings, step);
        Connect(settings, bootstrap);
      });
      ASSERT_EQ(dying.status(), SIGKILL);
      const Clock::time_point death = Clock::now();
      const std::string named = "rank " + std::to_string(victim) + " died";
      EXPECT_TRUE(first.Raises(ErrorKind::kPeerFailed, {named}));
      EXPECT_TRUE(second.Raises(ErrorKind::kPeerFailed, {named}));
      EXPECT_LT(SecondsSince(death), 2);
      RunRanks(Fabric::kProcesses, job, SumRanks);
    }
  }
  EXPECT_THAT(SharedFiles(), testing::IsSubsetOf(files));
}

bool ShrinkDevShm() {
  return unshare(CLONE_NEWNS) == 0 &&
         mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
         mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=64m") == 0;
}

bool Can(bool (*action)()) {
  return Process([&] { _exit(action() ? 0 : 1); }).status() == 0;
}

TEST(Startup, AHeapLargerThanDevShmWorks) {
  REQUIRE_PRIVILEGE(Can(ShrinkDevShm));
  JobOptions job(2);
  job.common.heap_bytes = size_t{256} << 20;
  EXPECT_TRUE(Process([&] {
                ASSERT_TRUE(ShrinkDevShm());
                RunRanks(Fabric::kProcesses, job, [](Runtime& runtime) {
                  const SymmetricBuffer buffer(runtime.world(), size_t{180} << 20);
                  std::memset(buffer.PeerPointer(1 - runtime.world().rank()), 1, buffer.size());
                  runtime.world().Barrier();
                  EXPECT_EQ(static_cast<char*>(buffer.data())[buffer.size() - 1], 1);
                });
              }).Succeeds());
}

TEST(Startup, EveryRankReportsAShortageOfMemory) {
  JobOptions job(3);
  job.common.heap_bytes = size_t{1} << 45;
  for (Process& rank : StartRanks(job, SumRanks)) {
    EXPECT_TRUE(
        rank.Raises(ErrorKind::kOutOfMemory, {"105553116266496 bytes needed", "bytes available"}));
  }
  const JobOptions small(2);
  Process zero(Join(small(0)));
  Process refused([&] {
    RefuseSystemCalls({SYS_fallocate}, ENOSPC);
    Join(small(1))();
  });
  EXPECT_TRUE(zero.Raises(ErrorKind::kOutOfMemory, {"bytes needed", "bytes available"}));
  EXPECT_TRUE(refused.Raises(ErrorKind::kOutOfMemory, {"bytes needed", "bytes available"}));
}

TEST(Startup, HeapsMustBeEqual) {
  const JobOptions job(2);
  RuntimeOptions larger = job(1);
  larger.heap_bytes = 8 << 20;
  Process zero(Join(job(0)));
  EXPECT_TRUE(Process(Join(larger)).Raises(ErrorKind::kMismatch, {"4194304", "8388608"}));
  EXPECT_TRUE(zero.Raises(ErrorKind::kMismatch, {"4194304", "8388608"}));
}

TEST(Startup, TheHeapHasNoNameAndIsForItsOwnerOnly) {
  const Runtime runtime(JobOptions(1)(0));
  int heaps = 0;
  for (const fs::path& fd : fs::directory_iterator("/proc/self/fd")) {
    std::error_code ignored;
    if (!fs::read_symlink(fd, ignored).string().starts_with("/memfd:tileweave-heap")) continue;
    ++heaps;
    EXPECT_EQ(fs::status(fd).permissions(), fs::perms::owner_read | fs::perms::owner_write);
    EXPECT_NE(ftruncate(std::stoi(fd.filename()), 0), 0);  // That would give peers SIGBUS.
  }
  EXPECT_EQ(heaps, 1);
}

TEST(Startup, TheHeapNeverBecomesAClosedStandardStream) {
  EXPECT_TRUE(Process([] {
                close(STDIN_FILENO);
                const Runtime runtime(JobOptions(1)(0));
                EXPECT_LT(fcntl(STDIN_FILENO, F_GETFD), 0);
              }).Succeeds());
}

bool BecomeNobody() { return geteuid() == 0 && setuid(65534) == 0; }

TEST(Startup, TheProbeFindsRanksThatCannotShareMemory) {
  REQUIRE_PRIVILEGE(Can(BecomeNobody));
  const JobOptions job = TcpJob(2);
  const auto body = [&](int rank) {
    ASSERT_TRUE(rank == 0 || BecomeNobody());
    Runtime runtime(job(rank));
    const SymmetricBuffer buffer(runtime.world(), 8);
    EXPECT_EQ(buffer.PeerPointer(1 - rank), nullptr);
    AllReduce(runtime.world(), &rank, &rank, 1, DType::kInt32);
    EXPECT_EQ(rank, 1);
  };
  Process zero([&] { body(0); });
  Process other_user([&] { body(1); });
  EXPECT_TRUE(zero.Succeeds());
  EXPECT_TRUE(other_user.Succeeds());
}

}  // namespace
}  // namespace tileweave::test
