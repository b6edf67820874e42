#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "tileweave/executor.h"
#include "tileweave/export.h"
#include "tileweave/team.h"

namespace tileweave {

// Whatever is left unset comes from the environment (see docs/runtime.md), so that one program
// runs under `tileweave launch`, torchrun, mpirun and srun, and alone as a job of one rank.
struct RuntimeOptions {
  std::optional<int> rank = std::nullopt;
  std::optional<int> world_size = std::nullopt;
  // "tcp://host:port", where rank 0 listens, or "local://name" for ranks on one host.
  std::optional<std::string> rendezvous = std::nullopt;
  // Rank 0 turns away a process with a different id.
  std::optional<std::string> job_id = std::nullopt;
  // Per rank, and the same on all. 64 MiB by default, and 128 MiB across hosts.
  std::optional<size_t> heap_bytes = std::nullopt;
  // The deadline of each wait. 300 s by default.
  std::optional<std::chrono::duration<double>> timeout = std::nullopt;
  // Threads of this rank, the calling one included. By default one for each core of its share,
  // within its cgroup's CPU quota.
  std::optional<int> threads = std::nullopt;
  // Whether to bind those threads, and the heap, to the rank's share of the machine. On by default.
  std::optional<bool> bind = std::nullopt;
  // A thread inside the library calls this about every 20 ms, and throws kInterrupted if it returns
  // true. For programs that handle SIGINT themselves.
  std::function<bool()> interrupted = nullptr;
  // A file to which rank 0 writes a timeline of all ranks when the job ends. Only its value counts.
  std::optional<std::string> trace = std::nullopt;
};

// This process's membership of a job. The constructor returns once all ranks have joined.
class TILEWEAVE_API Runtime {
 public:
  explicit Runtime(const RuntimeOptions& options = {});
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  // Leaves the job without waiting for other ranks. If an exception is what destroys the runtime,
  // the job fails on all of them. Teams and buffers may outlive it, but can no longer communicate.
  ~Runtime();

  // All ranks.
  Team& world();

  // This rank's threads.
  Executor& executor();

 private:
  friend struct internal::Access;
  struct State;
  explicit Runtime(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace tileweave
