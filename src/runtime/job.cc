#include "runtime/job.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <set>

#include "base/arithmetic.h"
#include "base/text.h"
#include "runtime/futex.h"

namespace tileweave::internal {
namespace {

using std::chrono::microseconds;

// A few microseconds: enough for the answer of a peer that is in the same call.
constexpr int kBusySpins = 128;

// Then the CPU is offered to other threads. A wake-up costs up to about 50 µs, so sleeping only
// after ten times that slows no wait by more than a tenth.
constexpr microseconds kYieldTime{500};
constexpr microseconds kCrowdedYieldTime{50};

// A notice that cannot be delivered in this time is given up.
constexpr Seconds kNoticeTime{1};

constexpr size_t kNoticeSlotBytes = 1024;

// The jobs of this process. Never destroyed, because an exit handler uses it.
struct Registry {
  std::mutex mutex;
  std::set<Job*> jobs;
};

Registry& GetRegistry() {
  static auto* const registry = new Registry;
  return *registry;
}

}  // namespace

// Follows a signal in the sender's slot of every heap.
struct Job::Notice {
  Notice() = default;
  Notice(ErrorKind error_kind, std::string_view message) : failed(true), kind(error_kind) {
    message.copy(text.data(), text.size() - 1);
  }

  bool failed = false;
  ErrorKind kind = ErrorKind::kPeerFailed;
  std::array<char, kNoticeSlotBytes - 32> text{};
};

size_t Job::ReservedBytes(int ranks) { return ranks * kNoticeSlotBytes; }

Job::Job(std::unique_ptr<Transport> transport, WaitPolicy policy,
         std::unique_ptr<Executor> executor)
    : transport_(std::move(transport)),
      policy_(std::move(policy)),
      executor_(std::move(executor)),
      heap_(transport_->PeerPointer(transport_->rank())),
      allocator_(heap_, ReservedBytes(transport_->size()), transport_->heap_bytes()),
      last_check_(Clock::now()) {
  static std::once_flag once;
  std::call_once(once, [] {
    std::atexit(&LeaveAll);
    pthread_atfork([] { GetRegistry().mutex.lock(); }, [] { GetRegistry().mutex.unlock(); },
                   &DisownAll);
  });
  const std::lock_guard lock(GetRegistry().mutex);
  GetRegistry().jobs.insert(this);
}

Job::~Job() {
  const std::lock_guard lock(GetRegistry().mutex);
  GetRegistry().jobs.erase(this);
}

// A rank that calls exit() after its last operation has not died.
void Job::LeaveAll() {
  const std::lock_guard lock(GetRegistry().mutex);
  for (Job* job : GetRegistry().jobs) job->Leave(false);
}

// A forked child shares the heaps, and must not speak for its parent.
void Job::DisownAll() {
  for (Job* job : GetRegistry().jobs) job->usable_ = false;
  GetRegistry().mutex.unlock();
}

void Job::Wait(FunctionRef<bool()> ready, FunctionRef<Pending()> pending) {
  for (int spins = policy_.crowded ? 1 : kBusySpins; spins > 0; --spins) {
    if (ready()) return;
    transport_->Progress();
    SpinPause();
  }
  WaitSlowly(ready, pending);
}

void Job::WaitSlowly(FunctionRef<bool()> ready, FunctionRef<Pending()> pending) {
  const Clock::time_point start = Clock::now();
  const microseconds yield_time = policy_.crowded ? kCrowdedYieldTime : kYieldTime;
  Clock::time_point next_check = start + kCheckInterval;
  for (; !ready(); transport_->Progress()) {
    const Clock::time_point now = Clock::now();
    if (now - start < yield_time) {
      sched_yield();
      continue;
    }
    if (now < next_check) {
      transport_->Sleep(ready, next_check - now);
      continue;
    }
    next_check = now + kCheckInterval;
    CheckUsable();
    const Pending lacking = pending();
    std::optional<Error> error = Diagnose(lacking);
    if (!error && now - start >= policy_.timeout) {
      error.emplace(ErrorKind::kTimeout,
                    fmt::format("{}: timed out after {:g} s waiting for {}{}{}", lacking.activity,
                                policy_.timeout.count(), lacking.any ? "any of " : "",
                                FormatRanks(lacking.ranks), lacking.detail));
    }
    if (policy_.interrupted && policy_.interrupted()) {
      error.emplace(ErrorKind::kInterrupted, fmt::format("{}: interrupted", lacking.activity));
    } else if (ready() || (error && pending().ranks != lacking.ranks)) {
      continue;  // A rank did its part between `pending` and its departure.
    }
    if (!error) continue;
    Abort(*error);
    throw Error(*error);
  }
}

void Job::Quiet() {
  Wait([&] { return transport_->IsQuiet(); },
       [&] { return Pending{"quiet", {transport_->rank()}, false, " to complete its transfers"}; });
}

bool Job::ReadDirectly(int rank, const void* from, void* to, size_t bytes) {
  constexpr size_t kStep = 256 * kMiB;  // Keeps each system call short, and within its limit.
  for (size_t done = 0; done < bytes; done += kStep) {
    if (done > 0) CheckPeers([] { return std::string("copy"); });
    if (!transport_->ReadDirectly(rank, static_cast<const std::byte*>(from) + done,
                                  static_cast<std::byte*>(to) + done,
                                  std::min(kStep, bytes - done))) {
      return false;
    }
  }
  return NoticeFrom(rank) == nullptr;
}

void Job::CheckPeers(FunctionRef<std::string()> activity) {
  transport_->Progress();
  const Clock::time_point now = Clock::now();
  if (now - last_check_.load(std::memory_order_relaxed) < kCheckInterval) return;
  last_check_.store(now, std::memory_order_relaxed);
  CheckUsable();
  if (const std::optional<Error> error = Diagnose({activity(), {}, false, ""})) {
    Abort(*error);
    throw Error(*error);
  }
}

const Job::Notice* Job::NoticeFrom(int rank) const {
  std::byte* slot = heap_ + rank * kNoticeSlotBytes;
  return LoadSignal(slot) != 0 ? reinterpret_cast<const Notice*>(slot + sizeof(uint64_t)) : nullptr;
}

std::optional<Error> Job::Diagnose(const Pending& pending) {
  // A notice is written before its process ends, so look for the end first.
  std::vector<int> dead = transport_->EndedRanks();
  std::erase_if(dead, [&](int rank) { return NoticeFrom(rank) != nullptr; });
  if (!dead.empty()) {
    return Error(ErrorKind::kPeerFailed,
                 fmt::format("{}: {} died", pending.activity, FormatRanks(dead)));
  }
  for (int rank = 0; rank < transport_->size(); ++rank) {
    const Notice* notice = NoticeFrom(rank);
    if (notice != nullptr && notice->failed) return Error(notice->kind, notice->text.data());
  }
  std::vector<int> left = pending.ranks;
  std::erase_if(left, [&](int rank) { return NoticeFrom(rank) == nullptr; });
  if (left.empty() || (pending.any && left.size() < pending.ranks.size())) return std::nullopt;
  return Error(ErrorKind::kPeerFailed,
               fmt::format("{}: {} left the job without taking part{}", pending.activity,
                           FormatRanks(left), pending.detail));
}

void Job::CheckUsable() {
  if (usable()) [[likely]] {
    return;
  }
  const std::lock_guard lock(mutex_);
  if (end_reason_) throw Error(*end_reason_);
  Throw(ErrorKind::kInvalidArgument, "a Runtime cannot be used in a process forked from its own");
}

void Job::End(const Error& reason, const Notice& notice) {
  static_assert(sizeof(uint64_t) + sizeof(Notice) <= kNoticeSlotBytes);
  if (!usable()) return;
  {
    const std::lock_guard lock(mutex_);
    if (end_reason_) return;
    end_reason_ = reason;
    usable_ = false;
  }
  const auto drain = [&](Seconds limit) {
    for (const Deadline deadline(limit); !transport_->IsQuiet() && !deadline.Expired();) {
      transport_->Progress();
      sched_yield();
    }
  };
  // A notice must not overtake this rank's last messages.
  drain(notice.failed ? kNoticeTime : policy_.timeout);
  const size_t slot = transport_->rank() * kNoticeSlotBytes;
  for (int rank = 0; rank < transport_->size(); ++rank) {
    if (rank == transport_->rank()) continue;
    transport_->PutSignal({rank, slot + sizeof(uint64_t)}, {&notice, sizeof(notice)}, slot, 1);
  }
  drain(kNoticeTime);
  transport_->Abandon();
}

void Job::Abort(const Error& error) {
  // These already name the rank at fault, and mean the same to everyone.
  const bool shared = error.kind() == ErrorKind::kPeerFailed ||
                      error.kind() == ErrorKind::kTimeout || error.kind() == ErrorKind::kMismatch;
  End(error, shared ? Notice(error.kind(), error.what())
                    : Notice(ErrorKind::kPeerFailed,
                             fmt::format("rank {} failed: {}", transport_->rank(), error.what())));
}

void Job::NoteError(const Error& error) {
  const std::lock_guard lock(mutex_);
  last_error_ = error.what();
}

void Job::Leave(bool by_exception) {
  if (!usable()) return;
  const Error gone(ErrorKind::kInvalidArgument, "this rank has left the job: its Runtime is gone");
  if (!by_exception) {
    End(gone, Notice());
    return;
  }
  std::string message = fmt::format("rank {} left the job on an exception", transport_->rank());
  {
    const std::lock_guard lock(mutex_);
    if (!last_error_.empty()) message += "; its last error was: " + last_error_;
  }
  End(gone, Notice(ErrorKind::kPeerFailed, message));
}

}  // namespace tileweave::internal
