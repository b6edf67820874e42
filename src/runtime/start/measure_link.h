#pragma once

#include "runtime/job/wait_policy.h"
#include "runtime/start/bootstrap.h"
#include "runtime/transport/link.h"
#include "runtime/transport/transport.h"

namespace tileweave::internal {

// Collective. Rank 0 times reads from the last rank of another host, for about 10 ms.
Link MeasureLink(Bootstrap& bootstrap, Transport& transport, const WaitPolicy& policy);

}  // namespace tileweave::internal
