#pragma once

#include <string>

namespace tileweave::internal {

// What the program that started this process says about its job.
struct LaunchInfo {
  int rank = 0;
  int size = 1;
  std::string job_id;
  std::string rendezvous;  // Empty if the launcher gives no way to find rank 0.
};

// Understands `tileweave launch`, torchrun, Open MPI, MPICH and srun, in that order, because each
// may run inside a later one. Under none of them, the job is this process alone.
LaunchInfo ReadLauncherEnvironment();

}  // namespace tileweave::internal
