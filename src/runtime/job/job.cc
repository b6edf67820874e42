#include "runtime/job/job.h"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <vector>

#include <utility>
#include "base/arithmetic.h"
#include "base/text.h"
#include "runtime/threads/brief_wait.h"
#include "runtime/threads/futex.h"

namespace tileweave::internal {
namespace {

using std::chrono::microseconds;

// A few microseconds: enough for the answer of a peer that is in the same call.
constexpr int kBusySpins = 128;

// Then the CPU is offered to other threads. A wake-up costs up to about 50 µs, so sleeping only
// after ten times that slows no wait by more than a tenth.
constexpr microseconds kYieldTime{500};
constexpr microseconds kCrowdedYieldTime{50};

// A slow link is not a dead one, so the deadline moves while data does. But that data may be for
// another thread's call, so not for ever.
constexpr int kMostDeadlines = 20;

// A notice of failure that cannot be delivered in this time is given up.
constexpr Seconds kNoticeTime{0.5};

// A rank that leaves in good order tries for longer, since it would be taken for dead.
constexpr Seconds kFarewellTime{10};

// Added to those, and to the time for answers, for each rank: a connection may have to be made.
constexpr Seconds kTimePerRank{0.005};

// How long rank 0 waits for the others to leave and hand over their traces.
constexpr Seconds kTraceTime{10};

// How long a rank that has timed out gives the others to say what they are waiting for.
constexpr Seconds kAnswerTime = 10 * kCheckInterval;

// Counts check intervals, on a clock that is several times cheaper to read than the exact one.
int64_t Tick() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return (now.tv_sec * 1000 + now.tv_nsec / 1'000'000) / kCheckInterval.count();
}

// The jobs of this process. Never destroyed, because an exit handler uses it.
struct Registry {
  std::mutex mutex;
  std::vector<Job*> jobs;  // Oldest first, as on other ranks.
};

Registry& GetRegistry() {
  static auto* const registry = new Registry;
  return *registry;
}

thread_local std::optional<Seconds> thread_timeout;

}  // namespace

ScopedTimeout::ScopedTimeout(std::optional<Seconds> timeout)
    : previous_(std::exchange(thread_timeout, timeout)) {}

ScopedTimeout::~ScopedTimeout() { thread_timeout = previous_; }

Job::Job(std::unique_ptr<Transport> transport, WaitPolicy policy,
         std::unique_ptr<Executor> executor, Extras extras)
    : transport_(std::move(transport)),
      policy_(std::move(policy)),
      timeout_(policy_.timeout),
      executor_(std::move(executor)),
      extras_(std::move(extras)),
      heap_(transport_->PeerPointer(transport_->rank())),
      board_(*transport_),
      allocator_(heap_, NoticeBoard::Bytes(transport_->size()), transport_->heap_bytes()) {
  static std::once_flag once;
  std::call_once(once, [] {
    std::atexit(&LeaveAll);
    pthread_atfork([] { GetRegistry().mutex.lock(); }, [] { GetRegistry().mutex.unlock(); },
                   &DisownAll);
  });
  const std::lock_guard lock(GetRegistry().mutex);
  GetRegistry().jobs.push_back(this);
}

Job::~Job() {
  const std::lock_guard lock(GetRegistry().mutex);
  std::erase(GetRegistry().jobs, this);
}

// A rank that calls exit() after its last operation has not died.
void Job::LeaveAll() {
  const std::lock_guard lock(GetRegistry().mutex);
  for (Job* job : GetRegistry().jobs) job->Leave(false);
}

// A forked child shares the heaps, and must not speak for its parent.
void Job::DisownAll() {
  for (Job* job : GetRegistry().jobs) {
    job->usable_ = false;
    job->forked_ = true;
  }
  GetRegistry().mutex.unlock();
}

Seconds Job::timeout() const { return thread_timeout.value_or(timeout_); }

void Job::Wait(FunctionRef<bool()> ready, FunctionRef<Pending()> pending) {
  if (ready()) return;
  const TraceScope span(trace(), Span::Kind::kWait, "wait");
  for (int spins = policy_.crowded ? 1 : kBusySpins; spins > 0; --spins) {
    if (ready()) return;
    transport_->Progress();
    SpinPause();
  }
  const auto poll = [&] {
    transport_->Progress();
    return ready();
  };
  if (!WaitBriefly(poll, policy_.crowded ? kCrowdedYieldTime : kYieldTime))
    WaitSlowly(ready, pending);
}

void Job::WaitSlowly(FunctionRef<bool()> ready, FunctionRef<Pending()> pending) {
  Clock::time_point next_check = Clock::now() + kCheckInterval;
  Seconds waited{0};
  Seconds since_traffic{0};
  uint64_t traffic = transport_->Traffic();
  for (; !ready(); transport_->Progress()) {
    const Clock::time_point now = Clock::now();
    if (now < next_check) {
      transport_->Sleep(ready, next_check - now);
      continue;
    }
    // A longer gap means that this process was suspended, most likely along with its peers.
    const Seconds step = std::min<Seconds>(now - next_check + kCheckInterval, Seconds(1));
    waited += step;
    const uint64_t before = std::exchange(traffic, transport_->Traffic());
    since_traffic = traffic == before ? since_traffic + step : Seconds(0);
    next_check = now + kCheckInterval;
    CheckUsable();
    const Pending lacking = pending();
    const std::optional<Error> error = Diagnose(lacking);
    // A rank may have done its part between `pending` and its departure.
    if (ready() || (error && pending().ranks != lacking.ranks)) continue;
    if (error) Fail(*error);
    if (since_traffic >= timeout() || waited >= kMostDeadlines * timeout())
      Fail(InvestigateTimeout(lacking));
    if (board_.AnyWaitPosted()) ShareWait(lacking);
  }
}

void Job::ShareWait(const Pending& pending) {
  if (!wait_shared_.exchange(true)) board_.PostWait(pending);
}

// The awaited rank may itself be waiting for the one at fault. Posting this wait makes all that
// wait post theirs.
Error Job::InvestigateTimeout(const Pending& pending) {
  ShareWait(pending);
  const Deadline deadline(kAnswerTime + transport_->size() * kTimePerRank);
  for (; !deadline.Expired(); transport_->Progress()) {
    transport_->Sleep([] { return false; }, kCheckInterval);
  }
  return {ErrorKind::kTimeout,
          fmt::format("{}: rank {} timed out after {:g} s waiting for {}{}{}{}", pending.activity,
                      transport_->rank(), timeout().count(), pending.any ? "any of " : "",
                      FormatRanks(pending.ranks), pending.detail, board_.ExplainStall(pending))};
}

void Job::Quiet(std::span<const int> ranks) {
  const auto is_quiet = [&](int rank) { return transport_->IsQuiet(rank); };
  Wait([&] { return std::ranges::count_if(ranks, is_quiet) == std::ssize(ranks); },
       [&] {
         Pending pending = {"quiet", {ranks.begin(), ranks.end()}, false, ""};
         std::erase_if(pending.ranks, is_quiet);
         return pending;
       });
}

bool Job::ReadDirectly(int rank, const void* from, void* to, size_t bytes) {
  constexpr size_t kStep = 256 * kMiB;  // Keeps each system call short, and within its limit.
  for (size_t done = 0; done < bytes; done += kStep) {
    if (done > 0) Check([] { return std::string("copy"); });
    if (!transport_->ReadDirectly(rank, static_cast<const std::byte*>(from) + done,
                                  static_cast<std::byte*>(to) + done,
                                  std::min(kStep, bytes - done))) {
      return false;
    }
  }
  return !board_.HasEnded(rank);
}

void Job::Check(FunctionRef<std::string()> activity) {
  CheckUsable();
  transport_->Progress();
  CheckQuickly(activity);
}

void Job::CheckQuickly(FunctionRef<std::string()> activity) {
  CheckUsable();
  const int64_t tick = Tick();
  if (checked_tick_.load(std::memory_order_relaxed) == tick) return;
  checked_tick_.store(tick, std::memory_order_relaxed);
  if (const std::optional<Error> error = Diagnose({activity(), {}, false, ""})) Fail(*error);
}

// A rank posts its end before its process ends, so this looks at the processes first.
std::vector<int> Job::DeadRanks() {
  std::vector<int> dead = transport_->EndedRanks();
  std::erase_if(dead, [&](int rank) { return board_.HasEnded(rank); });
  return dead;
}

std::optional<Error> Job::Diagnose(const Pending& pending) {
  if (policy_.interrupted && policy_.interrupted()) {
    return Error(ErrorKind::kInterrupted, fmt::format("{}: interrupted", pending.activity));
  }
  if (const std::optional<Error> fault = transport_->Fault())
    return Error(fault->kind(), fmt::format("{}: {}", pending.activity, fault->what()));
  const std::vector<int> dead = DeadRanks();
  if (!dead.empty()) {
    const bool remote = transport_->PeerPointer(dead[0]) == nullptr;
    return Error(ErrorKind::kPeerFailed,
                 fmt::format("{}: {} died{}", pending.activity, FormatRanks(dead),
                             remote ? " or became unreachable" : ""));
  }
  std::vector<int> left = pending.ranks;
  std::erase_if(
      left, [&](int rank) { return !board_.HasEnded(rank) && !transport_->HasLeftUnseen(rank); });
  if (std::optional<Error> failure = board_.FirstFailure()) return failure;
  if (left.empty() || (pending.any && left.size() < pending.ranks.size())) return std::nullopt;
  const bool is_sure = std::ranges::all_of(left, [&](int rank) { return board_.HasEnded(rank); });
  return Error(ErrorKind::kPeerFailed,
               fmt::format("{}: {} left the job without taking part{}{}", pending.activity,
                           FormatRanks(left), is_sure ? "" : ", or died, or refuses connections",
                           pending.detail));
}

void Job::CheckUsable() {
  if (usable()) [[likely]] {
    return;
  }
  Require(!forked_, "a Runtime cannot be used in a process forked from its own");
  const std::lock_guard lock(mutex_);
  if (end_reason_) throw Error(*end_reason_);
}

void Job::Fail(const Error& error) {
  Abort(error);
  throw Error(error);
}

void Job::End(const Error& reason, const std::optional<Error>& for_others) {
  if (forked_) return;
  const std::lock_guard lock(mutex_);
  if (end_reason_) return;
  end_reason_ = reason;
  usable_ = false;
  const auto drain = [&](Seconds limit) {
    const auto quiet = [&] {
      bool all = true;  // Asks every rank, since asking may be what starts a flush.
      for (int rank = 0; rank < transport_->size(); ++rank) all &= transport_->IsQuiet(rank);
      return all;
    };
    const Deadline last(kMostDeadlines * limit);
    uint64_t traffic = transport_->Traffic();
    for (Deadline deadline(limit); !quiet() && !deadline.Expired() && !last.Expired();
         transport_->Progress()) {
      transport_->Sleep(quiet, kCheckInterval);
      const uint64_t before = std::exchange(traffic, transport_->Traffic());
      if (traffic != before && !for_others) deadline = Deadline(limit);
    }
  };
  // A notice of leaving must not overtake this rank's last messages.
  if (!for_others) drain(timeout());
  // All hear of a death, and of a failure from the rank that has met it first.
  const bool is_news = for_others && !board_.FirstFailure() && DeadRanks().empty();
  board_.PostEnd(for_others, transport_->Withdraw(is_news));
  drain((for_others ? kNoticeTime : std::clamp(timeout(), kNoticeTime, kFarewellTime)) +
        transport_->size() * kTimePerRank);
  transport_->Abandon();
  if (trace() == nullptr) return;
  std::vector<int> hosts(transport_->size());
  for (int rank = 0; rank < transport_->size(); ++rank) hosts[rank] = transport_->HostOf(rank);
  trace()->Finish(hosts, for_others ? 2 * kNoticeTime : std::min(timeout(), kTraceTime));
}

void Job::Abort(const Error& error) {
  // These already name the rank at fault, and mean the same to everyone.
  const bool shared = error.kind() == ErrorKind::kPeerFailed ||
                      error.kind() == ErrorKind::kTimeout || error.kind() == ErrorKind::kMismatch;
  End(error, shared ? error
                    : Error(ErrorKind::kPeerFailed,
                            fmt::format("rank {} failed: {}", transport_->rank(), error.what())));
}

void Job::NoteError(const Error& error) {
  const std::lock_guard lock(mutex_);
  last_error_ = error.what();
}

void Job::Leave(bool by_exception, std::string_view why) {
  if (!usable()) return;
  const Error gone(ErrorKind::kInvalidArgument, fmt::format("this rank has left the job: {}", why));
  if (!by_exception) {
    End(gone, std::nullopt);
    return;
  }
  std::string message = fmt::format("rank {} left the job on an exception", transport_->rank());
  {
    const std::lock_guard lock(mutex_);
    if (!last_error_.empty()) message += "; its last error was: " + last_error_;
  }
  End(gone, Error(ErrorKind::kPeerFailed, message));
}

}  // namespace tileweave::internal
