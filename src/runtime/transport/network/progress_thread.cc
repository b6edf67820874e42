#include "runtime/transport/network/progress_thread.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include <array>

#include <utility>
#include "base/check.h"
#include "runtime/job/wait_policy.h"

namespace tileweave::internal {

ProgressThread::ProgressThread(Drive drive) : wake_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!wake_) ThrowErrno("cannot create an event descriptor");
  thread_ = std::thread([this, drive = std::move(drive)] { Loop(drive); });
}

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

void ProgressThread::Loop(const Drive& drive) {
  constexpr timespec kNap = {0, 2'000'000};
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
      while (!events && !stopped_) events = drive();
      streaming = Clock::now() - start > kBulkWork;
      if (streaming && sleepers_ == 0) continue;
    }
    const auto [first, second] = events.value_or(std::array{-1, -1});
    std::array<pollfd, 3> fds = {
        {{wake_.get(), POLLIN, 0}, {first, POLLIN, 0}, {second, POLLIN, 0}}};
    ppoll(fds.data(), fds.size(), nap ? &kNap : &kLongestWait, nullptr);
    eventfd_t count = 0;
    if (fds[0].revents != 0) eventfd_read(wake_.get(), &count);
  }
}

}  // namespace tileweave::internal
