#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "base/arithmetic.h"
#include "base/function_ref.h"
#include "tileweave/executor.h"

namespace tileweave::internal {

// Splits [0, total) into a range per thread, none shorter than `grain` unless it is the only one.
inline void ParallelFor(Executor& executor, int64_t total, int64_t grain,
                        FunctionRef<void(Range)> body) {
  const int64_t parts = std::min<int64_t>(total / std::max<int64_t>(grain, 1), executor.threads());
  if (parts <= 1) {
    body({0, total});
    return;
  }
  const auto task = [&](int part) { body(SplitEvenly(total, parts, part)); };
  executor.Run(static_cast<int>(parts), std::cref(task));
}

}  // namespace tileweave::internal
