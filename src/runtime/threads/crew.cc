#include "runtime/threads/crew.h"

#include <thread>
#include <utility>

#include "runtime/threads/brief_wait.h"

namespace tileweave::internal {
namespace {

// Covers the gap between two blocks of an operator. Waking a sleeper takes tens of microseconds.
constexpr std::chrono::microseconds kSpinTime{200};

thread_local Executor* own_crew = nullptr;

class Leading {
 public:
  explicit Leading(Crew& crew) : crew_(crew), outer_(std::exchange(own_crew, &crew)) {}
  Leading(const Leading&) = delete;
  Leading& operator=(const Leading&) = delete;
  ~Leading() {
    own_crew = outer_;
    crew_.Dismiss();
  }

 private:
  Crew& crew_;
  Executor* outer_;
};

}  // namespace

void Crew::Run(int count, const std::function<void(int)>& task) {
  if (running_.exchange(true)) {
    for (int i = 0; i < count; ++i) task(i);
    return;
  }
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

void Crew::Serve() {
  while (!dismissed_) {
    RunTasks();
    Await(work_, [&] { return dismissed_ || unclaimed_ > 0; });
  }
}

void Crew::Dismiss() {
  dismissed_ = true;
  work_.Ring();
}

void Crew::RunTasks() {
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

void Crew::Await(Doorbell& doorbell, FunctionRef<bool()> ready) const {
  if (spin_ && WaitBriefly(ready, kSpinTime)) return;
  while (!ready()) doorbell.Sleep(ready, std::chrono::hours(1));
}

void WithCrew(Executor& threads, FunctionRef<void(Executor&)> lead) {
  Crew crew(threads.threads(), true);
  if (crew.threads() <= 1) return lead(crew);
  // Each of the others stays in its first task, which leaves one for this thread.
  const std::thread::id leader = std::this_thread::get_id();
  bool has_led = false;
  threads.Run(crew.threads(), [&](int /*task*/) {
    if (std::this_thread::get_id() != leader) return crew.Serve();
    if (std::exchange(has_led, true)) return;
    const Leading leading(crew);
    lead(crew);
  });
}

Executor* OwnCrew() { return own_crew; }

}  // namespace tileweave::internal
