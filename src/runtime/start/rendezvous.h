#pragma once

#include <memory>

#include "runtime/start/bootstrap.h"
#include "runtime/start/meeting_point.h"
#include "runtime/start/settings.h"

namespace tileweave::internal {

// A star of sockets around rank 0, which listens until all ranks have joined in the first
// AllGather: at settings.rendezvous, or at an address that it publishes in `directory`.
std::unique_ptr<Bootstrap> OpenRendezvous(const Settings& settings, Directory* directory = nullptr);

}  // namespace tileweave::internal
