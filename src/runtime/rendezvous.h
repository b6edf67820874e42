#pragma once

#include <memory>

#include "runtime/bootstrap.h"
#include "runtime/meeting_point.h"
#include "runtime/settings.h"

namespace tileweave::internal {

// A star of sockets around rank 0, which listens until all ranks have joined in the first
// AllGather: at settings.rendezvous, or at an address that it publishes in `directory`.
std::unique_ptr<Bootstrap> OpenRendezvous(const Settings& settings, Directory* directory = nullptr);

}  // namespace tileweave::internal
