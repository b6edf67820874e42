#include "cli/progress.h"

#include <unistd.h>

#include <cstdio>

#include "base/check.h"

namespace tileweave::cli {

Progress::Progress(bool enabled) : enabled_(enabled), terminal_(isatty(STDERR_FILENO) != 0) {
  if (!enabled) return;
  thread_ = std::thread([this] {
    std::unique_lock lock(mutex_);
    while (!wake_.wait_for(lock, std::chrono::seconds(1), [&] { return done_; })) Tick();
    Erase();
  });
}

Progress::~Progress() {
  if (!enabled_) return;
  {
    const std::lock_guard lock(mutex_);
    done_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void Progress::Set(std::string activity) {
  const std::lock_guard lock(mutex_);
  activity_ = std::move(activity);
}

void Progress::Print(const std::string& line) {
  if (!enabled_) return;
  const std::lock_guard lock(mutex_);
  Erase();
  quiet_seconds_ = 0;
  std::puts(line.c_str());
  if (std::fflush(stdout) != 0) internal::ThrowErrno("cannot write the results");
}

void Progress::Tick() {
  ++total_seconds_;
  ++quiet_seconds_;
  const std::string line = fmt::format("[{} s] {}", total_seconds_, activity_);
  if (terminal_ && quiet_seconds_ >= 2) {
    // With wrapping off, so that a long line can be erased.
    std::fprintf(stderr, "\r\033[K\033[?7l%s\033[?7h", line.c_str());
    shown_ = true;
  } else if (!terminal_ && quiet_seconds_ % 5 == 0) {
    std::fprintf(stderr, "%s\n", line.c_str());
  }
}

void Progress::Erase() {
  if (shown_) std::fputs("\r\033[K", stderr);
  shown_ = false;
}

}  // namespace tileweave::cli
