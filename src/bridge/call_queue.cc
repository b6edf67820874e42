#include "bridge/call_queue.h"

#include <utility>

#include "runtime/wait_policy.h"

namespace tileweave::internal {

// Makes this thread the runner, and releases the lock for as long.
class CallQueue::Turn {
 public:
  Turn(CallQueue& queue, Lock& lock)
      : queue_(queue),
        lock_(lock),
        outer_(std::exchange(queue.runner_, std::this_thread::get_id())) {
    lock.unlock();
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  ~Turn() {
    lock_.lock();
    queue_.runner_ = outer_;
    queue_.ended_ = queue_.started_;
    queue_.turn_over_.notify_all();
    if (!queue_.queued_.empty()) queue_.helper_.Nudge();
  }

 private:
  CallQueue& queue_;
  Lock& lock_;
  std::thread::id outer_;
};

class CallQueue::Ticket final : public bridge::Request {
 public:
  Ticket(std::shared_ptr<CallQueue> queue, uint64_t number)
      : queue_(std::move(queue)), number_(number) {}

  bool Poll() override {
    const Lock lock(queue_->mutex_);
    if (number_ > queue_->started_) queue_->helper_.Hurry();
    return queue_->HasEnded(number_);
  }

  void Wait(bridge::Timeout limit) override {
    const Deadline deadline(limit.value_or(Seconds(0)));
    Lock lock(queue_->mutex_);
    if (limit) queue_->helper_.Hurry();
    while (!queue_->HasEnded(number_)) {
      if (limit && deadline.Expired()) {
        Throw(ErrorKind::kTimeout, "the operation has not ended after {:g} s; it goes on",
              limit->count());
      }
      // A call cannot be left half-way, so one that may outlast the limit is the helper's.
      if ((limit && !queue_->IsRunner()) || !queue_->TryRunNext(lock)) queue_->Pause(lock);
    }
  }

 private:
  std::shared_ptr<CallQueue> queue_;
  uint64_t number_;
};

CallQueue::CallQueue(std::function<void()> check)
    : check_(std::move(check)), helper_([this] {
        // A call may hold the last reference to this queue's owner.
        const std::shared_ptr<CallQueue> alive = weak_from_this().lock();
        if (!alive) return;
        for (Lock lock(mutex_); TryRunNext(lock);) {
        }
      }) {}

void CallQueue::Run(FunctionRef<void()> call) {
  Lock lock(mutex_);
  while (!queued_.empty() || (runner_ != std::thread::id() && !IsRunner())) {
    if (!TryRunNext(lock)) Pause(lock);
  }
  const Turn turn(*this, lock);
  call();
}

std::shared_ptr<bridge::Request> CallQueue::Submit(std::function<void()> call) {
  Lock lock(mutex_);
  queued_.push_back(std::move(call));
  const uint64_t number = started_ + queued_.size();
  while (IsRunner() && started_ < number) TryRunNext(lock);
  helper_.Nudge();
  return std::make_shared<Ticket>(shared_from_this(), number);
}

bool CallQueue::TryRunNext(Lock& lock) {
  if (queued_.empty() || (runner_ != std::thread::id() && !IsRunner())) return false;
  std::function<void()> call = std::move(queued_.front());
  queued_.pop_front();
  ++started_;
  const Turn turn(*this, lock);
  std::exchange(call, nullptr)();  // What it holds is released without the lock.
  return true;
}

void CallQueue::Pause(Lock& lock) {
  if (turn_over_.wait_for(lock, kCheckInterval) == std::cv_status::no_timeout) return;
  lock.unlock();
  check_();
  lock.lock();
}

}  // namespace tileweave::internal
