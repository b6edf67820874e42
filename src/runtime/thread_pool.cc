#include "runtime/thread_pool.h"

#include <pthread.h>
#include <unistd.h>

#include <utility>

#include "base/check.h"
#include "runtime/brief_wait.h"

namespace tileweave::internal {
namespace {

// Covers the gap between two blocks of an operator. Waking a sleeper takes tens of microseconds.
constexpr std::chrono::microseconds kSpinTime{200};

}  // namespace

ThreadPool::ThreadPool(int threads, bool spin, const std::function<void(int)>& prepare)
    : prepare_(prepare), spin_(spin), owner_(getpid()) {
  try {
    for (int i = 1; i < threads; ++i) {
      workers_.emplace_back([this, i] {
        prepare_(i);
        while (!stopping_) {
          RunTasks();
          Await(work_, [&] { return stopping_ || HasTask(); });
        }
      });
      pthread_setname_np(workers_.back().native_handle(), "tileweave-work");
    }
  } catch (const std::system_error& error) {
    Stop();
    Throw(ErrorKind::kSystem, "cannot start {} threads: {}", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { Stop(); }

void ThreadPool::Stop() {
  stopping_ = true;
  work_.Ring();
  for (std::thread& worker : workers_) {
    getpid() == owner_ ? worker.join() : worker.detach();  // A forked child has no workers.
  }
}

void ThreadPool::Run(int count, const std::function<void(int)>& task) {
  if (running_.exchange(true)) {
    for (int i = 0; i < count; ++i) task(i);
    return;
  }
  prepare_(0);
  task_ = &task;
  unfinished_ = count;
  unclaimed_ = count;
  work_.Ring();
  RunTasks();
  Await(done_, [&] { return unfinished_ <= 0; });
  const std::exception_ptr error = std::exchange(error_, nullptr);
  running_ = false;
  if (error) std::rethrow_exception(error);
}

bool ThreadPool::HasTask() const { return unclaimed_ > 0; }

void ThreadPool::RunTasks() {
  for (int left = unclaimed_; left > 0;) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    try {
      (*task_)(left - 1);
    } catch (...) {
      const std::lock_guard lock(error_mutex_);
      error_ = std::current_exception();
    }
    if (--unfinished_ == 0) done_.Ring();
    left = unclaimed_;
  }
}

void ThreadPool::Await(Doorbell& doorbell, FunctionRef<bool()> ready) const {
  if (spin_ && WaitBriefly(ready, kSpinTime)) return;
  while (!ready()) doorbell.Sleep(ready, std::chrono::hours(1));
}

}  // namespace tileweave::internal
