#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "base/kernel_abi.h"
#include "tileweave/symmetric.h"
#include "tileweave/team.h"

namespace tileweave::internal {

// What all ranks must agree on when they launch a kernel.
struct SharedLaunch {
  std::string_view name;
  // A hash of the kernel's types and constants, and of the shapes of its symmetric tensors.
  int64_t identity;
  int64_t bytes, signals;
};

// The ranks that launch kernels together, with the memory and the signals that those share.
//
// A launch begins with a barrier, so no rank still uses the memory. Counters only grow, so a launch
// counts from where they stood. It takes one of two sets in turn, and notes where the other stands:
// all adds of the launch before have arrived, and none of the next can have begun.
class KernelJob {
 public:
  explicit KernelJob(const Team& team);

  const Team& team() const { return team_; }

  // Collective. With a `refusal`, all ranks throw, and the job stays usable.
  void Begin(const SharedLaunch& launch, std::string_view refusal = {});
  void Abort(const std::exception& error) const;

  std::byte* memory() const { return buffer_ ? static_cast<std::byte*>(buffer_->data()) : nullptr; }
  // For each rank, the word of its window. Kernels of version 1 add the difference of two to an
  // address.
  const int64_t* context() const { return context_.data(); }

  bool HasArrived(std::byte* signal, int64_t least) const;
  void Wait(std::byte* signal, int64_t least) const;

 private:
  friend class Courier;

  // The rank that an address is on, and its local twin.
  std::pair<int, std::byte*> Locate(std::byte* address) const;
  size_t SignalIndex(std::byte* local) const;

  Team team_;
  std::vector<int64_t> context_;
  std::optional<SymmetricBuffer> buffer_;
  std::optional<Signals> signals_;
  std::vector<uint64_t> starts_;
  size_t first_signal_ = 0, used_signals_ = 0;
};

// Does one thread's part of the communication of a launch.
class Courier {
 public:
  explicit Courier(const KernelJob& job) : job_(job) {}

  // Either may be on another rank.
  void Copy(TileRef from, TileRef to);
  // It is seen only after all of this thread's copies.
  void Notify(std::byte* signal, int64_t amount);
  // Sends what is held back.
  void Flush();

 private:
  // Points a tile at a peer's memory if that is mapped, and gives the rank if it is not.
  std::optional<int> Reach(TileRef& tile) const;

  const KernelJob& job_;
  // The last put to another host is held back, since a signal can travel with it.
  std::vector<std::byte> held_;
  int held_rank_ = 0;
  size_t held_offset_ = 0;
  bool unconfirmed_ = false;
};

}  // namespace tileweave::internal
