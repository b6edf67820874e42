#include "support/processes.h"

#include <arpa/inet.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <thread>

#include "base/text.h"
#include "base/unique_fd.h"
#include "runtime/team/team_state.h"
#include "support/test_matrix.h"

namespace tileweave::test {

void SleepFor(double seconds) {
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

void AwaitCondition(const std::function<bool()>& condition) {
  for (const Clock::time_point start = Clock::now(); !condition(); SleepFor(0.0005)) {
    ASSERT_LT(SecondsSince(start), 60);
  }
}

Process::Process(const std::function<void()>& body) {
  std::fflush(nullptr);
  pid_ = fork();
  if (pid_ != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    body();
  } catch (const Error& error) {
    *report_ = {true, error.kind(), Clock::now(), {}};
    std::string_view(error.what()).copy(report_->message.data(), report_->message.size() - 1);
  } catch (...) {
    ADD_FAILURE() << "an exception that is no Error";
  }
  std::fflush(nullptr);
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

Process::~Process() {
  Signal(SIGKILL);
  status();
}

void Process::Signal(int signal) const {
  if (pid_ > 0 && status_ < 0) kill(pid_, signal);
}

int Process::status() {
  while (pid_ > 0 && status_ < 0 && waitpid(pid_, &status_, 0) < 0 && errno == EINTR) {
  }
  return status_;
}

testing::AssertionResult Process::Succeeds() {
  if (status() != 0) return testing::AssertionFailure() << "wait status " << status();
  if (report_->threw) return testing::AssertionFailure() << report_->message.data();
  return testing::AssertionSuccess();
}

testing::AssertionResult Process::Raises(ErrorKind kind, const std::vector<std::string>& parts) {
  if (status() != 0) return testing::AssertionFailure() << "wait status " << status();
  if (!report_->threw) return testing::AssertionFailure() << "nothing was thrown";
  return Matches({report_->kind, report_->message.data()}, kind, parts);
}

JobOptions::JobOptions(int ranks)
    : common{.world_size = ranks,
             .rendezvous = "local://" + internal::RandomId(),
             .job_id = "test",
             .heap_bytes = std::max(size_t{4} << 20, internal::MinHeapBytes(ranks)),
             .timeout = std::chrono::seconds(60),
             .threads = 1} {
  unsetenv("UCX_NET_DEVICES");
  setenv("TILEWEAVE_TUNING", "/nonexistent", 0);
}

RuntimeOptions JobOptions::operator()(int rank) const {
  RuntimeOptions options = common;
  options.rank = rank;
  return options;
}

std::string FreeTcpUrl() {
  const internal::UniqueFd fd(socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  socklen_t size = sizeof(address);
  EXPECT_EQ(bind(fd.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
  getsockname(fd.get(), reinterpret_cast<sockaddr*>(&address), &size);
  return "tcp://127.0.0.1:" + std::to_string(ntohs(address.sin_port));
}

}  // namespace tileweave::test
