#include "support/ranks.h"

#include <thread>

#include "base/text.h"
#include "runtime/access.h"
#include "runtime/transport/shm/shm_transport.h"
#include "support/delaying_transport.h"

namespace tileweave::test {
namespace {

using Segments = std::vector<std::shared_ptr<internal::Segment>>;

std::unique_ptr<Runtime> MakeThreadRank(Fabric fabric, const internal::Settings& settings,
                                        const Segments& segments, std::span<PostOffice> offices) {
  std::vector<internal::ShmPeer> peers;
  for (const auto& segment : segments) peers.push_back({segment, {}, getpid()});
  internal::Connection connection;
  connection.transport = std::make_unique<internal::ShmTransport>(
      settings.rank, settings.heap_bytes, std::move(peers));
  if (fabric != Fabric::kThreads) {
    connection.transport = std::make_unique<DelayingTransport>(
        std::move(connection.transport), fabric == Fabric::kMixed ? 2 : 1, offices);
  }
  connection.placement.threads.resize(settings.threads);
  connection.placement.crowded = true;
  connection.extras.tuning.link.bytes_per_second = 1e6;  // So that fused operators overlap.
  return internal::Access::MakeRuntime(std::move(connection), settings.wait);
}

void RunThreads(Fabric fabric, const JobOptions& job, const RankBody& body) {
  const internal::Settings first = internal::ResolveSettings(job(0));
  Segments segments(first.size);
  for (auto& segment : segments) segment = std::make_shared<internal::Segment>(first.heap_bytes);
  std::vector<PostOffice> offices(first.size);
  std::vector<std::jthread> threads;
  threads.reserve(first.size);
  for (int rank = 0; rank < first.size; ++rank) {
    threads.emplace_back([&, rank] {
      try {
        body(*MakeThreadRank(fabric, internal::ResolveSettings(job(rank)), segments, offices));
      } catch (const std::exception& error) {
        ADD_FAILURE() << "rank " << rank << ": " << error.what();
      }
    });
  }
}

std::unique_ptr<Runtime> JoinWithUcx(const RuntimeOptions& options) {
  setenv("UCX_RNDV_THRESH", "4K", 1);
  internal::Settings settings = internal::ResolveSettings(options);
  settings.rdma_ports = {{internal::GetEnv("TILEWEAVE_TEST_DEVICES").value_or("lo")}};
  auto runtime = internal::Access::MakeRuntime(Join(settings), settings.wait);
  if (settings.size > 2 && settings.rank == 0) {
    EXPECT_THAT(internal::Access::StateOf(runtime->world()).job().transport().Network(),
                testing::MatchesRegex("UCX over [^ ]*"));
  }
  return runtime;
}

}  // namespace

std::deque<Process> StartRanks(const JobOptions& job, const RankBody& body, Fabric fabric) {
  std::deque<Process> processes;
  for (int rank = 0; rank < job.common.world_size; ++rank) {
    processes.emplace_back([&] {
      const int host = fabric == Fabric::kTcp ? rank : fabric > Fabric::kTcp ? rank / 2 : 0;
      setenv("TILEWEAVE_HOST", std::to_string(host).c_str(), 1);
      // So that fused operators overlap.
      if (fabric > Fabric::kTcp) setenv("TILEWEAVE_LINK_MBITS", "10", 1);
      if (fabric == Fabric::kUcxMixed) return body(*JoinWithUcx(job(rank)));
      Runtime runtime(job(rank));
      body(runtime);
    });
  }
  return processes;
}

void RunRanks(Fabric fabric, const JobOptions& job, const RankBody& body) {
  if (fabric != Fabric::kProcesses && fabric < Fabric::kTcp) return RunThreads(fabric, job, body);
  for (Process& process : StartRanks(job, body, fabric)) EXPECT_TRUE(process.Succeeds());
}

std::string FabricName(const testing::TestParamInfo<Fabric>& info) {
  constexpr std::array kNames = {"Processes", "Threads",  "Delayed", "Mixed",
                                 "Tcp",       "TcpMixed", "UcxMixed"};
  return kNames[static_cast<size_t>(info.param)];
}

}  // namespace tileweave::test
