#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <functional>
#include <string>

#include "support/processes.h"
#include "tileweave/tileweave.h"

namespace tileweave::test {

enum class Fabric {
  kProcesses,  // The real thing.
  kThreads,    // One mapping of each heap for all ranks, so that ThreadSanitizer sees them meet.
  kDelayed,    // Threads, each on its own pretended host of a DelayingTransport.
  kMixed,      // The same, with two ranks on each host.
  kTcp,        // Processes, each on its own pretended host, with TCP over loopback.
  kTcpMixed,   // The same with two ranks on each host.
  kUcxMixed,   // And that with UCX, and the protocol that it uses for RDMA.
};

using RankBody = std::function<void(Runtime&)>;

// Runs `body` on every rank, and fails the test if any throws.
void RunRanks(Fabric fabric, const JobOptions& job, const RankBody& body);

inline void RunRanks(Fabric fabric, int ranks, const RankBody& body) {
  RunRanks(fabric, JobOptions(ranks), body);
}

// One process for each rank, for tests of how they end.
std::deque<Process> StartRanks(const JobOptions& job, const RankBody& body,
                               Fabric fabric = Fabric::kProcesses);

using FabricTest = testing::TestWithParam<Fabric>;

std::string FabricName(const testing::TestParamInfo<Fabric>& info);

#define RUN_ON_EVERY_FABRIC(suite)                                                            \
  INSTANTIATE_TEST_SUITE_P(                                                                   \
      , suite,                                                                                \
      testing::Values(Fabric::kProcesses, Fabric::kThreads, Fabric::kDelayed, Fabric::kMixed, \
                      Fabric::kTcp, Fabric::kTcpMixed, Fabric::kUcxMixed),                    \
      FabricName)

}  // namespace tileweave::test
