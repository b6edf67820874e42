#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/buffer.h"
#include "runtime/team/callers.h"
#include "runtime/team/carrier.h"
#include "runtime/team/channels.h"
#include "runtime/team/exchange.h"
#include "runtime/team/outer_terms.h"
#include "runtime/team/region.h"

namespace tileweave::internal {

// The smallest workspace for a team, and the smallest heap for a job.
size_t MinWorkspaceBytes(int members);
size_t MinHeapBytes(int ranks);

// What stands behind a Team: a workspace in the heap, shared by an Exchange and Channels.
class TeamState {
 public:
  // The team of all ranks. Needs no communication, because a new heap is all zeros.
  static std::shared_ptr<TeamState> World(const std::shared_ptr<Job>& job);

  // Zeroes what must start as zero in a workspace. All members must have before any uses it.
  static void Prepare(const SymmetricRegion& workspace);

  TeamState(std::unique_ptr<const SymmetricRegion> workspace, bool is_world);

  int rank() const { return workspace_->rank; }
  int size() const { return workspace_->size(); }
  int WorldRank(int member) const { return workspace_->members[member]; }
  Job& job() const { return *workspace_->job; }
  const SymmetricRegion& workspace() const { return *workspace_; }
  Exchange& exchange() { return exchange_; }
  Channels& channels() { return channels_; }

  // For the steps of schedules: within a host that has several members, and between hosts.
  Channels& step_channels() { return *step_channels_; }
  Carrier& step_carrier() { return step_carrier_; }
  // Private memory that calls keep between them: of schedules, and of the operators around those.
  Buffer& scratch() { return scratch_; }
  static constexpr int kStages = 4;
  Buffer& staging(int64_t turn) { return staging_[turn % kStages]; }

  // Within a host, a narrow one would only lose accuracy.
  DType default_wire() const { return workspace_->hosts.count() > 1 ? job().wire() : DType::kFp32; }

  // Follows the name of a call in messages: empty, or " of the team of ranks 0 and 2".
  const std::string& label() const { return label_; }

  // Whether collectives should try to read each other's memory. All members stop in the same call.
  bool reads_directly() const { return reads_directly_; }
  void StopReadingDirectly() { reads_directly_ = false; }

  Callers& callers() { return callers_; }

  // What a framework adds to the calls that it runs, one at a time, on behalf of its threads.
  struct Context {
    const CallerPtr* caller = nullptr;  // Null for the thread that runs the call.
    const OuterTerms* terms = nullptr;
  };
  Context& context() { return context_; }

  // Set during a collective call.
  std::atomic<bool>& calling() { return calling_; }
  // Calls are numbered from 1. Any thread may ask, but only the one that is calling counts.
  uint64_t next_call() const { return next_call_.load(std::memory_order_relaxed); }
  uint64_t CountCall() {
    const uint64_t number = next_call();
    next_call_.store(number + 1, std::memory_order_relaxed);
    return number;
  }

 private:
  std::unique_ptr<const SymmetricRegion> workspace_;
  Exchange exchange_;
  Channels channels_;
  std::unique_ptr<Channels> step_channels_;
  Carrier step_carrier_{*workspace_, 0};
  Buffer scratch_;
  std::array<Buffer, kStages> staging_;
  std::string label_;
  Callers callers_{size() > 1 && job().own_processes()};
  Context context_;
  std::atomic<bool> calling_ = false;
  std::atomic<uint64_t> next_call_ = 1;
  bool reads_directly_ = workspace_->hosts.count() == 1;
};

}  // namespace tileweave::internal
