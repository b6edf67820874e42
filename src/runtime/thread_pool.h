#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/futex.h"
#include "tileweave/executor.h"

namespace tileweave::internal {

// The calling thread and `threads` - 1 workers, which sleep soon after they run out of work.
// While one Run is in progress, another runs on its calling thread alone.
class ThreadPool final : public Executor {
 public:
  // Worker i (from 1) first calls prepare(i), and each Run begins with prepare(0). With `spin` off,
  // nobody waits busily.
  ThreadPool(int threads, bool spin, const std::function<void(int)>& prepare);
  ~ThreadPool() override;

  int threads() const override { return static_cast<int>(workers_.size()) + 1; }
  void Run(int count, const std::function<void(int)>& task) override;

 private:
  bool HasTask() const;
  void RunTasks();
  void Await(Doorbell& doorbell, FunctionRef<bool()> ready) const;
  void Stop();

  std::function<void(int)> prepare_;
  bool spin_;
  pid_t owner_;
  std::vector<std::thread> workers_;
  std::atomic<bool> running_ = false;
  std::atomic<bool> stopping_ = false;
  const std::function<void(int)>* task_ = nullptr;
  // Tasks are claimed, not assigned, so a worker that is slow to wake delays nobody.
  std::atomic<int> unclaimed_ = 0;
  std::atomic<int> unfinished_ = 0;
  Doorbell work_;
  Doorbell done_;
  std::mutex error_mutex_;
  std::exception_ptr error_;
};

}  // namespace tileweave::internal
