#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <mutex>

#include "runtime/threads/futex.h"
#include "tileweave/executor.h"

namespace tileweave::internal {

// Shares tasks between the calling thread and those that are in Serve, which sleep soon after they
// run out of work. While one Run is in progress, another runs on its calling thread alone.
class Crew final : public Executor {
 public:
  // With `spin` off, nobody waits busily.
  Crew(int threads, bool spin) : threads_(threads), spin_(spin) {}

  int threads() const override { return threads_; }
  void Run(int count, const std::function<void(int)>& task) override;
  bool is_running() const { return running_; }

  // Takes tasks until Dismiss.
  void Serve();
  void Dismiss();

 private:
  void RunTasks();
  void Await(Doorbell& doorbell, FunctionRef<bool()> ready) const;

  int threads_;
  bool spin_;
  std::atomic<bool> running_ = false;
  std::atomic<bool> dismissed_ = false;
  const std::function<void(int)>* task_ = nullptr;
  // Tasks are claimed, not assigned, so a worker that is slow to wake delays nobody.
  std::atomic<int> unclaimed_ = 0;
  std::atomic<int> unfinished_ = 0;
  Doorbell work_;
  Doorbell done_;
  std::mutex error_mutex_;
  std::exception_ptr error_;
};

// Runs `lead` on the calling thread, within one Run of `threads`. The others are its crew. That
// Run must give the calling thread a task, as ThreadPool and OpenMP do.
void WithCrew(Executor& threads, FunctionRef<void(Executor&)> lead);

// The crew that the calling thread leads in that way, or null.
Executor* OwnCrew();

}  // namespace tileweave::internal
