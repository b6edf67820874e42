#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "runtime/heap_allocator.h"
#include "runtime/transport.h"
#include "runtime/wait_policy.h"
#include "tileweave/error.h"
#include "tileweave/executor.h"

namespace tileweave::internal {

// From this size on, a system call and an extra round cost less than an extra copy.
inline constexpr size_t kDirectReadBytes = size_t{16} << 10;

// What a wait still lacks. Computed only when the wait has become long.
struct Pending {
  std::string activity;    // "all_reduce #12"
  std::vector<int> ranks;  // World ranks.
  bool any = false;        // One of the ranks would do, rather than all.
  std::string detail;      // "signal 3 is 0, expected 1"
};

// One rank's view of a running job: its transport, its heap, and whether all is well. Thread-safe.
//
// The first rank to meet a failure writes a notice into every heap, so the others throw the same
// cause instead of waiting for their own deadlines. A rank that leaves in good order also leaves a
// notice; a process that ends without one has died.
class Job {
 public:
  // The start of each heap that is kept for notices.
  static size_t ReservedBytes(int ranks);

  Job(std::unique_ptr<Transport> transport, WaitPolicy policy, std::unique_ptr<Executor> executor);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  Transport& transport() const { return *transport_; }
  Executor& executor() const { return *executor_; }
  HeapAllocator& allocator() { return allocator_; }
  std::byte* heap() const { return heap_; }

  // The only place where a rank waits for another. Drives the transport, spins briefly, then
  // sleeps. Fails the job on the deadline, an interrupt, or the end of a rank that matters.
  void Wait(FunctionRef<bool()> ready, FunctionRef<Pending()> pending);

  // Waits for this rank's operations to complete.
  void Quiet();

  // Transport::ReadDirectly, for memory that `rank` keeps unchanged until told. A rank that fails
  // stops waiting to be told, so this is false if the job has failed by the end of the read.
  bool ReadDirectly(int rank, const void* from, void* to, size_t bytes);

  // For long computations: throws if a rank has died or failed. Cheap when called often.
  void CheckPeers(FunctionRef<std::string()> activity);

  // False after a failure or Leave, and in a forked child.
  bool usable() const { return usable_.load(std::memory_order_relaxed); }
  void CheckUsable();

  // Ends the job for all ranks because of an error on this one. Only the first call has effect.
  void Abort(const Error& error);

  // Remembers an error that the job survives, in case it is what ends this rank.
  void NoteError(const Error& error);

  // Tells the others that this rank is done. If `by_exception`, that fails the job.
  void Leave(bool by_exception);

 private:
  struct Notice;

  static void LeaveAll();
  static void DisownAll();

  void WaitSlowly(FunctionRef<bool()> ready, FunctionRef<Pending()> pending);
  std::optional<Error> Diagnose(const Pending& pending);
  const Notice* NoticeFrom(int rank) const;
  void End(const Error& reason, const Notice& notice);

  std::unique_ptr<Transport> transport_;
  WaitPolicy policy_;
  std::unique_ptr<Executor> executor_;
  std::byte* heap_;
  HeapAllocator allocator_;
  std::atomic<bool> usable_ = true;
  std::atomic<Clock::time_point> last_check_;
  std::mutex mutex_;
  std::optional<Error> end_reason_;
  std::string last_error_;
};

}  // namespace tileweave::internal
