#include "cli/supervisor.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <sstream>
#include <vector>

#include "base/check.h"
#include "base/text.h"
#include "base/unique_fd.h"
#include "runtime/job/wait_policy.h"

namespace tileweave::cli {
namespace {

using internal::Deadline;
using internal::Seconds;

// After a failure, the other ranks have this long to report it themselves. Then they get SIGTERM,
// and after the second period SIGKILL.
constexpr Seconds kReportTime{0.5};
constexpr Seconds kCleanUpTime{3};

void Say(std::string_view message) { fmt::print(stderr, "tileweave: {}\n", message); }

// All of them, since this process adopts the orphans.
std::vector<pid_t> Descendants() {
  std::multimap<pid_t, pid_t> children;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    const std::string name = entry.path().filename();
    std::string stat;  // "pid (name) state parent ..."
    if (name.find_first_not_of("0123456789") != std::string::npos ||
        !std::getline(std::ifstream(entry.path() / "stat"), stat, '\0')) {
      continue;
    }
    char state = 0;
    pid_t parent = 0;
    std::istringstream(stat.substr(stat.rfind(')') + 1)) >> state >> parent;
    children.emplace(parent, std::stoi(name));
  }
  std::vector<pid_t> found = {getpid()};
  for (size_t i = 0; i < found.size(); ++i) {
    while (const auto child = children.extract(found[i])) found.push_back(child.mapped());
  }
  return {found.begin() + 1, found.end()};
}

class Supervisor {
 public:
  explicit Supervisor(Interrupt interrupt) : interrupt_(interrupt) {
    sigemptyset(&watched_);
    std::signal(SIGCHLD, SIG_DFL);
    for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP}) {
      struct sigaction action{};
      sigaction(signal, nullptr, &action);
      if (action.sa_handler != SIG_IGN) sigaddset(&watched_, signal);  // Respect nohup.
    }
    sigprocmask(SIG_BLOCK, &watched_, &original_mask_);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
  }
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor() { sigprocmask(SIG_SETMASK, &original_mask_, nullptr); }

  void Start(int ranks, const std::function<int(int)>& body) {
    const std::string id = internal::RandomId();
    const pid_t parent = getpid();
    std::fflush(nullptr);
    for (int rank = 0; rank < ranks && !failed_; ++rank) {
      const pid_t pid = fork();
      if (pid == 0) BecomeRank(parent, id, rank, ranks, body);
      if (pid > 0) running_[pid] = rank;
      if (pid < 0) Fail(fmt::format("cannot start rank {}: {}", rank, std::strerror(errno)));
    }
  }

  // Returns the signal that asked this process to end, or 0.
  int Watch() {
    while (!running_.empty() && !failed_ && signal_ == 0) Poll();
    if (!failed_ && signal_ == 0) return 0;
    if (signal_ == 0) Await(kReportTime);
    ending_ = true;
    if (signal_ == 0) Signal(SIGTERM);
    Await(kCleanUpTime);
    for (; AnyLeft(); Poll()) Signal(SIGKILL);
    return signal_;
  }

  bool failed() const { return failed_; }

 private:
  [[noreturn]] void BecomeRank(pid_t parent, const std::string& id, int rank, int ranks,
                               const std::function<int(int)>& body) const {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    sigprocmask(SIG_SETMASK, &original_mask_, nullptr);
    setenv("TILEWEAVE_RANK", std::to_string(rank).c_str(), 1);
    setenv("TILEWEAVE_WORLD_SIZE", std::to_string(ranks).c_str(), 1);
    setenv("TILEWEAVE_JOB_ID", id.c_str(), 1);
    setenv("TILEWEAVE_RENDEZVOUS", ("local://" + id).c_str(), 1);
    if (rank > 0) dup2(internal::UniqueFd(open("/dev/null", O_RDONLY)).get(), STDIN_FILENO);
    int status = 1;
    try {
      status = body(rank);
    } catch (const std::exception& error) {
      Say(fmt::format("rank {}: {}", rank, error.what()));
    }
    _exit(std::fflush(nullptr) == 0 ? status : 1);
  }

  void Fail(std::string_view message) {
    Say(message);
    failed_ = true;
  }

  void Signal(int signal) {
    std::set<pid_t> targets;
    for (const pid_t pid : Descendants()) targets.insert(pid);
    for (const auto& [pid, rank] : running_) targets.insert(pid);  // In case /proc is not there.
    for (const pid_t pid : targets) {
      kill(pid, signal);
      kill(pid, SIGCONT);  // A stopped rank would not act on it.
    }
  }

  bool AnyLeft() const { return !running_.empty() || !Descendants().empty(); }

  void Await(Seconds limit) {
    for (const Deadline deadline(limit); AnyLeft() && !deadline.Expired();) Poll();
  }

  void Poll() {
    const timespec limit = {0, 50'000'000};
    siginfo_t info{};
    if (const int signal = sigtimedwait(&watched_, &info, &limit);
        signal > 0 && signal != SIGCHLD) {
      if (signal != SIGINT || interrupt_ == Interrupt::kEndsAll) {
        signal_ = signal;
        ending_ = true;
      }
      // The terminal sends Ctrl-C to the ranks itself.
      if (signal != SIGINT || info.si_code != SI_KERNEL) Signal(signal);
    }
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
      const auto rank = running_.extract(pid);
      if (!rank || ending_ || status == 0) continue;
      if (WIFSIGNALED(status) && WTERMSIG(status) == SIGINT &&
          interrupt_ == Interrupt::kLeftToRanks) {
        signal_ = SIGINT;
        ending_ = true;
        Signal(SIGTERM);
      } else if (WIFSIGNALED(status)) {
        Fail(fmt::format("rank {} was killed by signal {} ({})", rank.mapped(), WTERMSIG(status),
                         strsignal(WTERMSIG(status))));
      } else if (!failed_) {
        Fail(fmt::format("rank {} exited with status {}", rank.mapped(), WEXITSTATUS(status)));
      }
    }
  }

  Interrupt interrupt_;
  sigset_t watched_{};
  sigset_t original_mask_{};
  std::map<pid_t, int> running_;
  bool failed_ = false;
  bool ending_ = false;  // From now on, a rank that ends was told to.
  int signal_ = 0;
};

}  // namespace

bool SuperviseRanks(int ranks, const std::function<int(int)>& body,
                    const std::function<void()>& on_signal, Interrupt interrupt) {
  Supervisor supervisor(interrupt);
  supervisor.Start(ranks, body);
  const int signal = supervisor.Watch();
  if (signal == 0) return !supervisor.failed();
  if (on_signal) on_signal();
  std::raise(signal);  // Delivered when the supervisor unblocks it.
  return false;
}

}  // namespace tileweave::cli
