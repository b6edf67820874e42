#include "tileweave/team.h"

#include <algorithm>

#include "runtime/access.h"
#include "runtime/team/allocate.h"
#include "runtime/team/call.h"

namespace tileweave {

using internal::Call;

constexpr size_t kDefaultWorkspaceBytes = size_t{4} << 20;

Team::Team(std::shared_ptr<internal::TeamState> state) : state_(std::move(state)) {}

int Team::rank() const { return state_->rank(); }
int Team::size() const { return state_->size(); }
bool Team::usable() const { return state_->job().usable(); }

int Team::WorldRank(int rank) const {
  state_->workspace().CheckMember("rank", rank);
  return state_->WorldRank(rank);
}

void Team::Quiet() const {
  RunOneSided(state_->job(), "quiet", [&] { state_->workspace().Quiet(); });
}

std::optional<Team> Team::Split(int color, int key, size_t workspace_bytes) const {
  struct Choice {
    int color;
    int key;
  };
  std::optional<Team> result;
  const auto body = [&](Call& call) {
    const std::vector<Choice> choices = internal::GatherValues(call, Choice{color, key});
    std::vector<int> group;
    for (int member = 0; member < size() && color >= 0; ++member) {
      if (choices[member].color == color) group.push_back(member);
    }
    std::ranges::sort(group, {},
                      [&](int member) { return std::pair(choices[member].key, member); });
    const size_t bytes = std::max(
        workspace_bytes != 0
            ? workspace_bytes
            : std::min(state_->job().transport().heap_bytes() / 16, kDefaultWorkspaceBytes),
        internal::MinWorkspaceBytes(static_cast<int>(group.size())));
    auto workspace = internal::AllocateRegion(
        call, group, bytes, [](const auto& region) { internal::TeamState::Prepare(region); });
    if (workspace)
      result = Team(std::make_shared<internal::TeamState>(std::move(workspace), false));
  };
  Call::Run(
      *state_, "split", {{"workspace_bytes", static_cast<int64_t>(workspace_bytes)}}, [] {}, body);
  return result;
}

}  // namespace tileweave
