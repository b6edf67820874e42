#pragma once

#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/types.h>

#include <array>
#include <chrono>
#include <functional>
#include <new>
#include <string>
#include <vector>

#include "tileweave/tileweave.h"

namespace tileweave::test {

using Clock = std::chrono::steady_clock;

inline double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

void SleepFor(double seconds);

// Fails the test if `condition` does not come true within a minute.
void AwaitCondition(const std::function<bool()>& condition);

// A value that forked processes share.
template <typename T>
class Shared {
 public:
  Shared()
      : value_(new(mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
                        0)) T()) {}
  Shared(const Shared&) = delete;
  Shared& operator=(const Shared&) = delete;
  ~Shared() { munmap(value_, sizeof(T)); }

  T& operator*() const { return *value_; }
  T* operator->() const { return value_; }

 private:
  T* value_;
};

// A forked process, in which the test's assertions work as usual. Killed if not waited for.
class Process {
 public:
  explicit Process(const std::function<void()>& body);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  void Signal(int signal) const;

  // These wait for the process to end.
  testing::AssertionResult Succeeds();
  testing::AssertionResult Raises(ErrorKind kind, const std::vector<std::string>& parts);
  int status();

  // When it threw.
  Clock::time_point error_time() const { return report_->time; }

 private:
  struct Report {
    bool threw;
    ErrorKind kind;
    Clock::time_point time;
    std::array<char, 2000> message;
  };

  Shared<Report> report_;
  pid_t pid_;
  int status_ = -1;
};

// Options for the ranks of a new job, with a small heap and one thread each.
class JobOptions {
 public:
  explicit JobOptions(int ranks);

  RuntimeOptions operator()(int rank) const;

  RuntimeOptions common;
};

// A loopback URL whose port was free a moment ago.
std::string FreeTcpUrl();

// For a test that cannot run without a privilege: skips it, except in CI, where that is a failure.
#define REQUIRE_PRIVILEGE(granted)                                  \
  if (!(granted)) {                                                 \
    ASSERT_EQ(std::getenv("CI"), nullptr) << "CI lacks: " #granted; \
    GTEST_SKIP() << "needs: " #granted;                             \
  }

}  // namespace tileweave::test
