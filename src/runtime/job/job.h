#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "base/function_ref.h"
#include "runtime/job/heap_allocator.h"
#include "runtime/job/notice_board.h"
#include "runtime/job/trace.h"
#include "runtime/job/tuning.h"
#include "runtime/job/wait_policy.h"
#include "runtime/transport/transport.h"
#include "tileweave/dtype.h"
#include "tileweave/error.h"
#include "tileweave/executor.h"

namespace tileweave::internal {

// From this size on, a system call and an extra round cost less than an extra copy.
inline constexpr size_t kDirectReadBytes = size_t{16} << 10;

// While it lives, this thread's waits have another deadline than their job's.
class ScopedTimeout {
 public:
  explicit ScopedTimeout(std::optional<Seconds> timeout);
  ScopedTimeout(const ScopedTimeout&) = delete;
  ScopedTimeout& operator=(const ScopedTimeout&) = delete;
  ~ScopedTimeout();

 private:
  std::optional<Seconds> previous_;
};

// One rank's view of a running job: its transport, its heap, and whether all is well. Thread-safe.
//
// The first rank to meet a failure posts it, so the others throw the same cause instead of waiting
// for their own deadlines. A rank that leaves in good order posts that; a process that ends without
// a word has died.
class Job {
 public:
  struct Extras {
    Tuning tuning;
    DType wire = DType::kFp32;
    std::shared_ptr<Trace> trace;
    bool own_processes = false;  // No two ranks are threads of one.
  };

  Job(std::unique_ptr<Transport> transport, WaitPolicy policy, std::unique_ptr<Executor> executor,
      Extras extras);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  Transport& transport() const { return *transport_; }
  Executor& executor() const { return *executor_; }
  HeapAllocator& allocator() { return allocator_; }
  std::byte* heap() const { return heap_; }

  Tuning& tuning() { return extras_.tuning; }
  DType wire() const { return extras_.wire; }
  bool own_processes() const { return extras_.own_processes; }
  bool is_crowded() const { return policy_.crowded; }
  Trace* trace() const { return extras_.trace.get(); }  // Null unless the job is traced.

  // The deadline of each wait.
  Seconds timeout() const;
  void set_timeout(Seconds timeout) { timeout_ = timeout; }

  // The only place where a rank waits for another. Drives the transport, spins briefly, then
  // sleeps. Fails the job on the deadline, an interrupt, or the end of a rank that matters.
  void Wait(FunctionRef<bool()> ready, FunctionRef<Pending()> pending);

  // Waits for this rank's operations on these ranks to complete.
  void Quiet(std::span<const int> ranks);

  // The same, but only if they would otherwise stand still until this rank's next call.
  void Flush(std::span<const int> ranks) {
    if (transport_->NeedsDriving()) Quiet(ranks);
  }

  // Transport::ReadDirectly, for memory that `rank` keeps unchanged until told. A rank that fails
  // stops waiting to be told, so this is false if the job has failed by the end of the read.
  bool ReadDirectly(int rank, const void* from, void* to, size_t bytes);

  // Throws if the job has ended for this rank. Every kCheckInterval it also looks for an interrupt,
  // and for ranks that have died or failed. Every operation starts with it, and a long one repeats
  // it; it takes a few nanoseconds.
  void Check(FunctionRef<std::string()> activity);
  // The same without driving the transport, for an operation that is about to wait.
  void CheckQuickly(FunctionRef<std::string()> activity);

  // False after a failure or Leave, and in a forked child.
  bool usable() const { return usable_.load(std::memory_order_relaxed); }

  // Ends the job for all ranks because of an error on this one. Only the first call has effect.
  void Abort(const Error& error);

  // Remembers an error that the job survives, in case it is what ends this rank.
  void NoteError(const Error& error);

  // Tells the others that this rank is done. If `by_exception`, that fails the job.
  void Leave(bool by_exception, std::string_view why = "its Runtime is gone");

 private:
  static void LeaveAll();
  static void DisownAll();

  void CheckUsable();
  void WaitSlowly(FunctionRef<bool()> ready, FunctionRef<Pending()> pending);
  std::vector<int> DeadRanks();
  std::optional<Error> Diagnose(const Pending& pending);
  void ShareWait(const Pending& pending);
  Error InvestigateTimeout(const Pending& pending);
  [[noreturn]] void Fail(const Error& error);
  void End(const Error& reason, const std::optional<Error>& for_others);

  std::unique_ptr<Transport> transport_;
  WaitPolicy policy_;
  std::atomic<Seconds> timeout_;
  std::unique_ptr<Executor> executor_;
  Extras extras_;
  std::byte* heap_;
  NoticeBoard board_;
  HeapAllocator allocator_;
  std::atomic<bool> usable_ = true;
  std::atomic<bool> wait_shared_ = false;
  std::atomic<int64_t> checked_tick_ = 0;
  bool forked_ = false;
  // Held while the job ends, so that no thread throws before the transport has let go of its
  // memory.
  std::mutex mutex_;
  std::optional<Error> end_reason_;
  std::string last_error_;
};

}  // namespace tileweave::internal
