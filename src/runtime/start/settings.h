#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "base/arithmetic.h"
#include "runtime/job/wait_policy.h"
#include "tileweave/dtype.h"
#include "tileweave/runtime.h"

namespace tileweave::internal {

inline constexpr int kMaxRanks = 1024;
inline constexpr int kMaxThreads = 1024;

// RuntimeOptions, completed from the environment and checked.
struct Settings {
  int rank = 0;
  int size = 1;
  std::string rendezvous;
  std::string job_id;
  size_t heap_bytes = 64 * kMiB;
  bool heap_is_default = false;
  std::string host_label;  // Ranks with different ones do not share memory.
  std::string trace;
  DType wire = DType::kFp32;
  double link_bytes_per_second = 0;  // 0: as measured.
  int threads = 0;                   // 0: one for each core of the rank's share.
  bool bind = true;
  WaitPolicy wait;
  // For tests, the devices to give UCX in place of the active RDMA ports.
  std::optional<std::vector<std::string>> rdma_ports;
};

// Every TILEWEAVE_ variable of the runtime is read here. Throws kInvalidArgument.
Settings ResolveSettings(const RuntimeOptions& options);

}  // namespace tileweave::internal
