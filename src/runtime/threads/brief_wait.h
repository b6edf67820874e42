#pragma once

#include <chrono>

#include "base/function_ref.h"

namespace tileweave::internal {

// Polls `ready` for up to `limit`, offering the CPU to other threads meanwhile. False means that
// the caller should sleep instead.
//
// Yielding is cheaper than sleeping among threads that also wait. But a busy thread keeps the CPU
// for a whole time slice, while a sleeper would be woken at once. So a thread that has lost the CPU
// for long does not yield again for a while.
bool WaitBriefly(FunctionRef<bool()> ready, std::chrono::microseconds limit);

}  // namespace tileweave::internal
