#pragma once

#include <memory>

#include "tileweave/executor.h"
#include "tileweave/export.h"
#include "tileweave/runtime.h"
#include "tileweave/team.h"

// The headers that `kernel.build` writes declare it too.
struct tileweave_launcher;  // NOLINT(readability-identifier-naming)

namespace tileweave {

// Runs kernels of the kernel language on the ranks and the threads that the operators use.
//
//   Launcher launcher(runtime);
//   launcher.Run(rms_norm_with, x, gamma, y, rstd, 1e-6F, rows, cols);
//
// It keeps the symmetric memory of collective kernels, so one serves all kernels of its team.
class TILEWEAVE_API Launcher {
 public:
  // A null executor means the calling thread alone.
  Launcher(const Team& team, Executor* executor);
  explicit Launcher(Runtime& runtime) : Launcher(runtime.world(), &runtime.executor()) {}
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  ~Launcher();

  // `kernel` is the function NAME_with of a built kernel. Throws Error if that fails.
  template <typename... Parameters, typename... Arguments>
  void Run(int (*kernel)(const tileweave_launcher*, Parameters...), Arguments... arguments) {
    if (kernel(handle(), arguments...) != 0) Rethrow();
  }

 private:
  const tileweave_launcher* handle() const;
  [[noreturn]] static void Rethrow();

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tileweave
