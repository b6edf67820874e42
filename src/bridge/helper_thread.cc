#include "bridge/helper_thread.h"

#include <pthread.h>

#include <chrono>
#include <utility>

namespace tileweave::internal {

constexpr std::chrono::milliseconds kHelperDelay{1};

HelperThread::HelperThread(std::function<void()> work) { state_->work = std::move(work); }

void HelperThread::Request(bool urgent) {
  const std::lock_guard lock(state_->mutex);
  if (state_->stopped) return;
  if (!thread_.joinable()) thread_ = std::thread(Loop, state_);
  state_->wanted = true;
  state_->urgent |= urgent;
  if (std::exchange(state_->parked, false) || urgent) state_->wake.notify_one();
}

void HelperThread::Stop() {
  std::unique_lock lock(state_->mutex);
  state_->stopped = true;
  std::thread thread = std::move(thread_);
  lock.unlock();
  state_->wake.notify_one();
  if (!thread.joinable()) return;
  thread.get_id() == std::this_thread::get_id() ? thread.detach() : thread.join();
}

void HelperThread::Loop(const std::shared_ptr<State>& state) {
  pthread_setname_np(pthread_self(), "tileweave-help");
  std::unique_lock lock(state->mutex);
  for (;;) {
    state->wake.wait_for(lock, kHelperDelay, [&] { return state->urgent || state->stopped; });
    if (state->stopped) return;
    state->urgent = false;
    if (std::exchange(state->wanted, false)) {
      lock.unlock();
      state->work();
      lock.lock();
    } else {
      state->parked = true;
      state->wake.wait(lock, [&] { return !state->parked || state->stopped; });
    }
  }
}

}  // namespace tileweave::internal
