#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "runtime/threads/thread_list.h"

namespace tileweave::internal {

// The thread that a collective call comes from. Null stands for the main thread.
struct Caller {
  int64_t id = 0;
  uint64_t kind = 0;
  std::atomic<uint32_t> label = 0;
  bool settled = false;
};
using CallerPtr = std::shared_ptr<Caller>;

// The threads that use one team.
//
// Two threads whose calls never overlap may still take their turns in another order on each rank.
// So a call carries a label of its thread, which that thread's counterparts on other ranks have
// too: at first from its kind and its place among the threads that have not called yet, and later
// from the number of its first call. Ranks may call from different threads, as when only one hands
// the team to a worker. But if a rank has the counterpart of another's caller, and calls from
// elsewhere, then two threads' calls have crossed. The main thread is always there, and so is no
// such evidence.
class Callers {
 public:
  static constexpr int kLabelBits = 22;

  // Unless `enabled`, every thread counts as the main one.
  explicit Callers(bool enabled) : enabled_(enabled) {}

  // For a call that belongs to no thread in particular.
  static const CallerPtr& Anyone();

  // Thread-safe.
  CallerPtr Current() {
    const bool main = !enabled_ || pthread_self() == main_.load(std::memory_order_relaxed);
    return main ? nullptr : FindCurrent();
  }

  // The rest are for the thread that runs a call.

  // Returns the label of call `number`.
  static uint32_t BeginCall(Caller& caller, uint64_t number);

  // Whether the members' `labels` have to be compared with each member's threads. All members give
  // the same answer, and it is no for the labels of last time.
  bool AreNew(std::span<const uint32_t> labels);

  // A member whose caller has a counterpart here, other than that of member `own`.
  std::optional<int> FindCrossing(std::span<const uint32_t> labels, int own);

 private:
  CallerPtr FindCurrent();

  // The labels of the threads that are alive or have calls waiting, by id. Needs the lock.
  std::map<int64_t, uint32_t> LabelsOf(std::span<const ThreadInfo> threads) const;

  bool enabled_;
  std::atomic<pthread_t> main_{};
  std::mutex mutex_;
  std::map<uint64_t, CallerPtr> known_;  // By a serial number, since ids are used again.
  uint64_t compared_ = 0;
};

}  // namespace tileweave::internal
