#pragma once

#include <sys/types.h>

#include <functional>
#include <thread>
#include <vector>

#include "runtime/threads/crew.h"

namespace tileweave::internal {

// A crew of the calling thread and `threads` - 1 of its own.
class ThreadPool final : public Executor {
 public:
  // Worker i (from 1) first calls prepare(i), and each Run begins with prepare(0). With `spin` off,
  // nobody waits busily.
  ThreadPool(int threads, bool spin, const std::function<void(int)>& prepare);
  ~ThreadPool() override;

  int threads() const override { return crew_.threads(); }
  void Run(int count, const std::function<void(int)>& task) override;

 private:
  void Stop();

  std::function<void(int)> prepare_;
  pid_t owner_;
  Crew crew_;
  std::vector<std::thread> workers_;
};

}  // namespace tileweave::internal
