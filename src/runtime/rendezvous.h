#pragma once

#include <memory>

#include "runtime/bootstrap.h"
#include "runtime/settings.h"

namespace tileweave::internal {

// A star of sockets around rank 0, which listens at settings.rendezvous until all ranks have
// joined in the first AllGather.
std::unique_ptr<Bootstrap> OpenRendezvous(const Settings& settings);

}  // namespace tileweave::internal
