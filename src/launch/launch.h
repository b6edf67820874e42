#pragma once

#include <string_view>

#include "base/function_ref.h"
#include "base/kernel_call.h"
#include "launch/kernel_job.h"

namespace tileweave::internal {

// A job, as collective kernels reach it. Other calls may be using it too.
class LaunchSite {
 public:
  virtual ~LaunchSite() = default;

  // Runs `body` once it is this call's turn.
  virtual void Run(FunctionRef<void(KernelJob&)> body) = 0;
};

// On the framework's threads if the call names any, and otherwise on `own`, which may be null.
void Launch(const KernelCall& call, Executor* own);

// Takes the place of a launch that this rank cannot make, so that all ranks fail. `site` may be
// null.
void RefuseLaunch(LaunchSite* site, std::string_view name, std::string_view reason);

}  // namespace tileweave::internal
