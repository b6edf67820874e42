#include "runtime/threads/thread_pool.h"

#include <pthread.h>
#include <unistd.h>

#include "base/check.h"

namespace tileweave::internal {

ThreadPool::ThreadPool(int threads, bool spin, const std::function<void(int)>& prepare)
    : prepare_(prepare), owner_(getpid()), crew_(std::max(threads, 1), spin) {
  try {
    for (int i = 1; i < threads; ++i) {
      workers_.emplace_back([this, i] {
        prepare_(i);
        crew_.Serve();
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
  crew_.Dismiss();
  for (std::thread& worker : workers_) {
    getpid() == owner_ ? worker.join() : worker.detach();  // A forked child has no workers.
  }
}

void ThreadPool::Run(int count, const std::function<void(int)>& task) {
  if (!crew_.is_running()) prepare_(0);
  crew_.Run(count, task);
}

}  // namespace tileweave::internal
