#pragma once

#include <functional>

#include "tileweave/export.h"

namespace tileweave {

// The threads that a matmul runs on. Runtime::executor() is one; implement it to use the thread
// pool that an application already has.
class TILEWEAVE_API Executor {
 public:
  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  virtual int threads() const = 0;

  // Calls task(0) to task(count - 1), with count <= threads(), and returns when all have. Tasks
  // never wait for each other, so they may run in any order. Rethrows what a task throws.
  virtual void Run(int count, const std::function<void(int)>& task) = 0;
};

}  // namespace tileweave
