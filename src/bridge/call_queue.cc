#include "bridge/call_queue.h"

#include <algorithm>
#include <utility>

#include "runtime/job/wait_policy.h"

namespace tileweave::internal {

struct CallQueue::Entry {
  Moment moment;
  // Each is null once it has begun.
  std::function<void()> call;
  std::function<void()> done;
  std::optional<Moment> callbacks = std::nullopt;  // Their earliest place, if there are any.
  Moment turn = moment;                            // Its place in the queue.
  bool ended = false;
};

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
  Ticket(std::shared_ptr<CallQueue> queue, EntryPtr entry)
      : queue_(std::move(queue)), entry_(std::move(entry)) {}

  bool Poll() override {
    const Lock lock(queue_->mutex_);
    if (entry_->call) queue_->helper_.Hurry();
    return HasEnded();
  }

  void Wait(bridge::Timeout limit) override {
    const Deadline deadline(limit.value_or(Seconds(0)));
    Lock lock(queue_->mutex_);
    if (limit) queue_->helper_.Hurry();
    while (!HasEnded()) {
      if (limit && deadline.Expired()) {
        Throw(ErrorKind::kTimeout, "the operation has not ended after {:g} s; it goes on",
              limit->count());
      }
      // A call cannot be left half-way, so one that may outlast the limit is the helper's.
      if ((limit && !queue_->IsRunner()) || !queue_->TryRunNext(lock, kNever, entry_.get()))
        queue_->Pause(lock);
    }
    CallbackScope::Pass(entry_->moment);
  }

  void Watch(bridge::AttachCallback attach) override {
    const Moment earliest = WatchCallbacks(std::move(attach));
    const Lock lock(queue_->mutex_);
    if (!entry_->callbacks) entry_->callbacks = earliest;
  }

 private:
  bool HasEnded() const {
    return entry_->ended || (queue_->IsRunner() && !entry_->call && !entry_->done);
  }

  std::shared_ptr<CallQueue> queue_;
  EntryPtr entry_;
};

CallQueue::CallQueue(std::function<void()> check, std::function<void(std::string_view)> clash)
    : check_(std::move(check)), clash_(std::move(clash)), helper_([this] {
        // A call may hold the last reference to this queue's owner.
        const std::shared_ptr<CallQueue> alive = weak_from_this().lock();
        if (!alive) return;
        for (Lock lock(mutex_); TryRunNext(lock);) {
        }
      }) {}

void CallQueue::CheckPlace(Moment moment, Lock& lock) {
  const bool crowded = visitor_ != std::thread::id() && visitor_ != std::this_thread::get_id() &&
                       !CallbackScope::Place();
  if (!crowded && moment >= begun_) return;
  lock.unlock();
  clash_(CallbackScope::Place()
             ? "a Future's callback made a call after a later call of its group had begun, which "
               "another rank may see in the other order; give the callback a group of its own"
             : "two threads made calls in one group at once; give each a group of its own");
  lock.lock();
}

void CallQueue::Run(FunctionRef<void()> call) {
  const Moment moment = TakeMoment();
  Lock lock(mutex_);
  CheckPlace(moment, lock);
  struct Visit {
    ~Visit() {
      if (!first) return;
      if (!lock.owns_lock()) lock.lock();
      visitor = {};
    }
    std::thread::id& visitor;
    Lock& lock;
    bool first;
  };
  const Visit visit = {visitor_, lock, visitor_ == std::thread::id() && !CallbackScope::Place()};
  if (visit.first) visitor_ = std::this_thread::get_id();
  for (;;) {
    if (IsTaken()) {
      Pause(lock);
    } else if (!TryRunNext(lock, moment)) {
      break;
    }
  }
  begun_ = std::max(begun_, moment);
  const Turn turn(*this, lock);
  call();
}

std::shared_ptr<bridge::Request> CallQueue::Submit(std::function<void()> call,
                                                   std::function<void()> done) {
  const auto entry = std::make_shared<Entry>(Entry{TakeMoment(), std::move(call), std::move(done)});
  Lock lock(mutex_);
  CheckPlace(entry->moment, lock);
  Insert(entry);
  while (IsRunner() && entry->call) TryRunNext(lock);
  helper_.Nudge();
  return std::make_shared<Ticket>(shared_from_this(), entry);
}

void CallQueue::Drain(bridge::Timeout limit) {
  const auto last = std::make_shared<Entry>(Entry{TakeMoment(), {}, [] {}});
  last->turn = kNever;
  Lock lock(mutex_);
  Insert(last);
  lock.unlock();
  Ticket(shared_from_this(), last).Wait(limit);
}

void CallQueue::Insert(EntryPtr entry) {
  const auto place = std::ranges::upper_bound(queued_, entry->turn, {}, &Entry::turn);
  queued_.insert(place, std::move(entry));
}

// A callback that has begun may have more calls to make, so those of a later list must wait for it.
bool CallQueue::IsDue(const Entry& entry, const Entry* awaited) {
  const std::optional<Moment> running = CallbackScope::Start();
  return entry.call || &entry == awaited || !running || entry.callbacks < running;
}

bool CallQueue::TryRunNext(Lock& lock, Moment last, const Entry* awaited) {
  if (IsTaken()) return false;
  const auto next =
      std::ranges::find_if(queued_, [&](const EntryPtr& entry) { return IsDue(*entry, awaited); });
  if (next == queued_.end() || (*next)->turn > last) return false;
  const EntryPtr entry = std::move(*next);
  queued_.erase(next);
  // What a function holds is released without the lock.
  if (std::function<void()> call = std::exchange(entry->call, nullptr)) {
    begun_ = std::max(begun_, entry->moment);
    {
      const Turn turn(*this, lock);
      std::exchange(call, nullptr)();
    }
    if (!IsDue(*entry, awaited)) {
      Insert(entry);
      helper_.Nudge();
      return true;
    }
  }
  if (std::function<void()> done = std::exchange(entry->done, nullptr)) {
    const CallbackScope scope(entry->callbacks.value_or(entry->moment));
    const Turn turn(*this, lock);
    std::exchange(done, nullptr)();
  }
  entry->ended = true;
  return true;
}

void CallQueue::Pause(Lock& lock) {
  if (turn_over_.wait_for(lock, kCheckInterval) == std::cv_status::no_timeout) return;
  lock.unlock();
  check_();
  lock.lock();
}

}  // namespace tileweave::internal
