#include "runtime/transport/network/progress_thread.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include <array>

#include <utility>
#include "base/check.h"
#include "runtime/job/wait_policy.h"

namespace tileweave::internal {

namespace {

constexpr timespec kNap = {0, 2'000'000};

UniqueFd OpenBell() {
  UniqueFd bell(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!bell) ThrowErrno("cannot create an event descriptor");
  return bell;
}

// False if the time has run out.
bool Await(const UniqueFd& bell, const ProgressThread::Events& events, const timespec& limit) {
  const auto [first, second] = events.value_or(std::array{-1, -1});
  std::array<pollfd, 3> fds = {{{bell.get(), POLLIN, 0}, {first, POLLIN, 0}, {second, POLLIN, 0}}};
  const int count = ppoll(fds.data(), fds.size(), &limit, nullptr);
  eventfd_t rings = 0;
  if (fds[0].revents != 0) eventfd_read(bell.get(), &rings);
  return count != 0;
}

}  // namespace

ProgressThread::ProgressThread(Drive drive)
    : drive_(std::move(drive)),
      wake_(OpenBell()),
      wake_stand_in_(OpenBell()),
      thread_([this] { Loop(); }) {}

ProgressThread::~ProgressThread() {
  stopped_ = true;
  Wake();
  thread_.join();
}

void ProgressThread::Wake() const { eventfd_write(wake_.get(), 1); }

void ProgressThread::BeginSleep() {
  ++sleepers_;
  if (napping_.exchange(false)) Wake();
}

bool ProgressThread::StandIn(FunctionRef<bool()> ready) {
  constexpr timespec kLimit = {0, kNap.tv_nsec * 3 / 4};
  if (has_stand_in_.exchange(true)) return false;
  const Events events = drive_();
  stand_in_waits_ = true;
  const bool has_news = !events || ready() || Await(wake_stand_in_, events, kLimit);
  stand_in_waits_ = false;
  has_stand_in_ = false;
  return has_news;
}

void ProgressThread::WakeStandIn() const {
  if (stand_in_waits_) eventfd_write(wake_stand_in_.get(), 1);
}

void ProgressThread::Loop() {
  constexpr timespec kLongestWait = {0, 100'000'000};
  constexpr std::chrono::microseconds kBulkWork{15};
  pthread_setname_np(pthread_self(), "tileweave-net");
  for (bool streaming = false; !stopped_;) {
    napping_ = true;
    const bool polled = polled_.exchange(false);
    const bool nap = (std::exchange(streaming, false) || polled) && sleepers_ == 0;
    Events events;
    if (!nap) {
      napping_ = false;
      const Clock::time_point start = Clock::now();
      while (!events && !stopped_) events = drive_();
      streaming = Clock::now() - start > kBulkWork;
      if (streaming && sleepers_ == 0) continue;
    }
    Await(wake_, events, nap ? kNap : kLongestWait);
  }
}

}  // namespace tileweave::internal
