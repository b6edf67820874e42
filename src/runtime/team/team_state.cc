#include "runtime/team/team_state.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "base/text.h"

namespace tileweave::internal {
namespace {

// The world's workspace is half the heap. Beyond this size, more would make no round faster.
constexpr size_t kMaxWorldWorkspace = 64 * kMiB;

// Where schedules need channels too, each kind gets half.
size_t ChannelBytes(const SymmetricRegion& workspace) {
  const size_t spare = workspace.bytes - MinWorkspaceBytes(workspace.size());
  const size_t half = Channels::MinBytes(workspace.size()) + RoundDown(spare / 32, 2 * kCacheLine);
  return workspace.hosts.nested() ? half : 2 * half;
}

// The channels of schedules, if there are any, come last.
size_t StepOffset(const SymmetricRegion& workspace) {
  return RoundDown(workspace.bytes - (workspace.hosts.nested() ? ChannelBytes(workspace) : 0),
                   2 * kCacheLine);
}

size_t ExchangeBytes(const SymmetricRegion& workspace) {
  return StepOffset(workspace) - ChannelBytes(workspace);
}

}  // namespace

size_t MinWorkspaceBytes(int members) {
  return Exchange::MinBytes(members) + 2 * Channels::MinBytes(members);
}

size_t MinHeapBytes(int ranks) { return 2 * MinWorkspaceBytes(ranks); }

std::shared_ptr<TeamState> TeamState::World(const std::shared_ptr<Job>& job) {
  const int size = job->transport().size();
  const size_t bytes = std::min(job->transport().heap_bytes() / 2,
                                std::max(kMaxWorldWorkspace, MinWorkspaceBytes(size)));
  std::vector<int> members(size);
  std::iota(members.begin(), members.end(), 0);
  const std::optional<size_t> block = job->allocator().Reserve(0, bytes, size);
  Require(block.has_value(), "the heap is too small for {} ranks", size);
  return std::make_shared<TeamState>(
      std::make_unique<SymmetricRegion>(job, std::move(members), block.value_or(0), bytes), true);
}

void TeamState::Prepare(const SymmetricRegion& workspace) {
  Exchange::Prepare(workspace.local(), workspace.size());
  Channels::Prepare(workspace, ExchangeBytes(workspace), ChannelBytes(workspace));
  Carrier::Prepare(workspace, 0);
  if (workspace.hosts.nested())
    Channels::Prepare(workspace, StepOffset(workspace), ChannelBytes(workspace));
}

TeamState::TeamState(std::unique_ptr<const SymmetricRegion> workspace, bool is_world)
    : workspace_(std::move(workspace)),
      exchange_(*workspace_, ExchangeBytes(*workspace_)),
      channels_(*workspace_, ExchangeBytes(*workspace_), ChannelBytes(*workspace_)),
      label_(is_world ? "" : " of the team of " + FormatRanks(workspace_->members)) {
  if (!workspace_->hosts.nested()) return;
  step_channels_ =
      std::make_unique<Channels>(*workspace_, StepOffset(*workspace_), ChannelBytes(*workspace_));
}

}  // namespace tileweave::internal
